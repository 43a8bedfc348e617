import torch
from msgspec.structs import replace

from minictl.training.presets import PAPER_VOC
from minictl.training.strong_view import strong_view

OURS = replace(PAPER_VOC, additions=True, vary_colour=False)


def views(plan):
    """Of an orange square on grey."""
    torch.manual_seed(0)
    pixels = torch.full((400, 3, 40, 48), 60, dtype=torch.uint8)
    pixels[:, :, 10:30, 12:36] = torch.tensor([130, 90, 50]).view(3, 1, 1)
    return pixels, strong_view(pixels, plan)


def test_our_view_keeps_hues_and_moves_nothing():
    pixels, changed = views(OURS)
    red, green, blue = changed[:, :, 20, 24].int().T
    assert ((red - green) - (green - blue)).abs().max() <= 2
    assert (red > blue).all() and len(red.unique()) > 50
    assert (changed.int() - changed.flip(2, 3)).abs().max() <= 1
    assert 0.05 < (changed == pixels).flatten(1).all(dim=1).float().mean() < 0.2


def test_the_papers_view_turns_hues_makes_some_grey_and_erases():
    red, green, blue = views(replace(OURS, vary_colour=True))[1][:, :, 20, 24].int().T
    assert 0.15 < (red == blue).float().mean() < 0.25
    assert ((red - green) - (green - blue)).abs().max() > 20
    erased = (views(PAPER_VOC)[1].int().diff(dim=3).abs() > 30).all(dim=1).flatten(1).float().mean(dim=1)
    assert 0.8 < (erased > 0.01).float().mean() < 0.95  # 1 - 0.3 * 0.5 * 0.7
