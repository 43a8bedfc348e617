import pytest
import torch

from minictl.models import compiling
from minictl.models.compiling import CompiledWhereItPays


class Backbone(torch.nn.Conv2d):
    def forward(self, images):
        return {"0": super().forward(images).relu()}


def broken(forward, **_):
    raise RuntimeError("no compiler\nhere")


def wrong(forward, **_):
    return lambda images: {"0": 2 * forward(images)["0"]}


def traced(forward, compile=torch.compile, **options):
    return compile(forward, backend="aot_eager", **options)


@pytest.mark.parametrize(
    ("compiler", "warning"), [(traced, None), (broken, "no compiler"), (wrong, "differ")]
)
def test_compiling_changes_no_result_and_says_when_it_fails(compiler, warning, monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", compiler)
    backbone, images = Backbone(3, 4, 1), torch.rand(1, 3, 4, 4)
    expected, stand_in = backbone(images), CompiledWhereItPays(backbone)
    for _ in range(compiling.SEEN_FIRST + 1):
        torch.testing.assert_close(backbone(images), expected)
    assert backbone.weight.grad is None
    assert warning in caplog.text if warning else images.shape in stand_in._compiled
