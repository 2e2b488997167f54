import json

import pytest

from depth_jax import load_config
from depth_jax.models import variable_shapes
from depth_jax.models.summary import summarize
from depth_jax.models.tensors import flatten

DENSE = {"model.upsampler.branch": "dense3"}
# Decoder parameters, and operations at 224x224 and at 192x640, derived from the layer tables.
COUNTS = [
    ("cgn_nyu:fastdepth1", {}, 753_954, 173_709_312, 425_410_560),
    ("cgn_nyu:fastdepth2", {}, 273_778, 132_712_384, 325_009_920),
    ("cgn_nyu:unet_resnet50", {}, 2_880_162, 451_282_944, 1_105_182_720),
    ("cgn_nyu:unet_resnet152", {}, 2_880_162, 451_282_944, 1_105_182_720),
    ("cgn_nyu:proposed1", {}, 727_810, 100_000_768, 244_899_840),
    ("cgn_nyu:proposed2", {}, 289_364, 55_014_848, 134_730_240),
    ("cgn_nyu:proposed2", DENSE, 381_012, 72_977_856, 178_721_280),
    ("cgn_nyu:proposed3", {}, 2_830_098, 292_626_432, 716_636_160),
    ("cgn_nyu:proposed4", {}, 2_830_098, 292_626_432, 716_636_160),
    ("cgn_nyu:proposed5", {}, 1_050_986, 119_116_256, 291_713_280),
    ("cgn_upsamplers:bilinear", {}, 165_746, 58_815_680, 144_038_400),
    ("cgn_upsamplers:spc_seq", {}, 1_435_922, 1_823_907_008, 4_466_711_040),
    ("cgn_upsamplers:spc_oneshot", {}, 1_560_818, 332_249_792, 813_672_960),
    ("cgn_upsamplers:unpack_seq", {}, 449_794, 161_852_096, 396_372_480),
    ("cgn_upsamplers:unpack_oneshot", {}, 421_138, 114_448_320, 280_281_600),
    ("cgn_upsamplers:csr", {}, 291_634, 83_489_728, 204_464_640),
    ("cgn_upsamplers:spc_seq", DENSE, 1_160_786, 1_446_420_416, None),
    ("cgn_upsamplers:spc_oneshot", DENSE, 1_048_370, 231_809_984, None),
    ("cgn_upsamplers:unpack_seq", DENSE, 201_538, 87_792_320, None),
    ("cgn_upsamplers:unpack_oneshot", DENSE, 272_658, 85_346_240, None),
    ("cgn_upsamplers:csr", DENSE, 383_282, 101_452_736, None),
]


@pytest.mark.parametrize(("name", "changes", "parameters", "square", "wide"), COUNTS)
def test_counts(name, changes, parameters, square, wide):
    for size, operations in (((224, 224), square), ((192, 640), wide)):
        if operations:
            counts = summarize(load_config(name, changes | {"data.size": size}))
            assert (counts["decoder_parameters"], counts["decoder_operations"]) == (parameters, operations)


def kernel_sizes(name, prefix):
    shapes = flatten(variable_shapes(load_config(name)))
    return sum(x.size for key, x in shapes.items() if key.startswith(f"params/decoder/{prefix}") and "kernel" in key)


def test_table_1():
    # A stage that ends at stride s / 2 runs on (16 / s)^2 times the pixels of the stride-16 input.
    stages = [kernel_sizes("cgn_nyu:fastdepth2", f"up{stride}") for stride in (8, 4, 2)]
    assert sum(stages) == 107_392
    assert sum(weights / stride**2 for weights, stride in zip(stages, (16, 8, 4), strict=True)) == 1150
    weights = kernel_sizes("cgn_nyu:proposed2", "upsampler")
    assert (weights, weights / 16**2) == (127_488, 498)


def test_the_command_sets_the_papers_figures_beside_ours(cli, tmp_path):
    result = cli("summary", "--config", "cgn_kitti:fastdepth2", "--json", tmp_path / "counts.json")
    assert "325,009,920" in result.out and "325M" in result.out
    assert json.loads((tmp_path / "counts.json").read_text())["parameters"] == 2_223_872 + 273_778
    assert "325M" not in cli("summary", "--config", "cgn_kitti:fastdepth2", "--config.model.width=64").out


def test_the_command_lists_configs_and_models(cli):
    assert all(name in cli("summary").out for name in ("demo", "cgn_upsamplers:csr", "labeled:cgn", "indoor-tiny"))
