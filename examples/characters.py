"""A language model of the characters of Python's own help, with its dropout and its batch size tuned.

python -m study.launch --config examples/characters.toml
"""

from pydoc_data.topics import topics

import torch
from torch import nn
from torch.utils.data import TensorDataset

CONTEXT, SYMBOLS = 48, 128


def text(length=100_000):
    """Each position's label is the next character. The splits are stretches of the text, and do not overlap."""
    ids = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode("ascii", "replace")[:length]))
    rows = ids.unfold(0, CONTEXT + 1, CONTEXT)
    parts = rows.tensor_split([8 * len(rows) // 10, 9 * len(rows) // 10])
    return tuple(TensorDataset(part[:, :-1], part[:, 1:]) for part in parts)


class Characters(nn.Module):
    def __init__(self, dropout=0.1, width=128):
        super().__init__()
        self.embed, self.drop = nn.Embedding(SYMBOLS, width), nn.Dropout(dropout)
        self.recur, self.head = nn.GRU(width, width, batch_first=True), nn.Linear(width, SYMBOLS)

    def forward(self, ids):
        return self.head(self.drop(self.recur(self.embed(ids))[0]))
