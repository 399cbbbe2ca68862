"""Muon takes only matrices, so a function of the model groups the parameters."""

import torch


def muon(model, lr=0.02, other_lr=1e-3, weight_decay=0.0):
    matrices = [p for p in model.parameters() if p.ndim == 2]
    others = [p for p in model.parameters() if p.ndim != 2]
    return [torch.optim.Muon(matrices, lr, weight_decay), torch.optim.AdamW(others, other_lr, weight_decay=0.0)]
