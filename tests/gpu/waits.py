"""Run on the mock driver, which counts the waits."""

import ctypes
from itertools import product

import torch

from objectives.training.hardware import release_memory
from objectives.training.packed import pack as pack_module
from objectives.training.setup import Listener
from tests import user_code
from tests.objectives.packs import admit, digits, make_task, make_trainer


def count(name):
    return ctypes.c_long.in_dll(ctypes.CDLL(None), f"mock_{name}").value


def refuse(text):
    raise AssertionError(text)


def workspaces_are_not_shared():
    pack = make_trainer(make_task(), "sgd", 3, "cuda", stacked=False)
    release_memory()
    before = torch.cuda.memory_allocated()
    pack.speed_up(False, Listener(refuse))
    assert torch.cuda.memory_allocated() - before < 2**19


def main():
    workspaces_are_not_shared()
    task, draw, drawn = make_task(user_code.Everything, augment=True), pack_module.draw_epoch, []
    pack_module.draw_epoch = lambda *arguments: drawn.append(count("replays")) or draw(*arguments)
    for optimizer, stacked, streamed in product(("sgd-sa", "sgd-g2", "adam"), (True, False), (False, True)):
        pack = make_trainer(task, optimizer, 3, "cuda", stacked=stacked)
        pack.speed_up(False, Listener(refuse))
        if streamed:
            pack.switch_to(digits())
        admit(pack, 1)
        for epoch in (1, 2):
            waits, copies, replays = map(count, ("waits", "pageable_copies", "replays"))
            drawn.clear()
            pack.train_epoch()
            assert (count("waits"), count("pageable_copies")) == (waits, copies), (optimizer, stacked, streamed)
            assert count("replays") - replays == 1077 // 128 * (1 if stacked else 3)
            # After the first epoch, all drawing is done behind the queued steps.
            assert epoch == 1 or set(drawn) == {count("replays")}
            pack.record_epoch()
        assert count("waits") > waits


if __name__ == "__main__":
    main()
