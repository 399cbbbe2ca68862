"""Random crop and horizontal flip, on the device."""

import torch
from torch import Tensor

from objectives.randomness import CROP_PADDING, CROP_SHIFTS


def crop_and_flip(images: Tensor, crops: Tensor) -> Tensor:
    """TrialLoop each image by up to CROP_PADDING pixels each way, filling with zeros, and mirror half of them."""
    height, width = images.shape[-2:]
    crops = crops.view(-1, 1, 1, 1)
    down, across, mirrored = crops % CROP_SHIFTS, crops // CROP_SHIFTS % CROP_SHIFTS, crops >= CROP_SHIFTS**2
    rows, columns = torch.arange(height, device=images.device), torch.arange(width, device=images.device)
    columns = torch.where(mirrored, width - 1 - columns, columns)
    padded = torch.nn.functional.pad(images, (CROP_PADDING,) * 4)
    band = padded.gather(2, (rows.view(-1, 1) + down).expand(*images.shape[:3], padded.shape[3]))
    return band.gather(3, (columns + across).expand(images.shape))
