"""Published checkpoints, cast by `colmajor convert`, work in their own libraries.

These download 140 MB from Hugging Face. `make oracles` runs them.
"""

import shutil

import pytest

from colmajor.cli import main

torch = pytest.importorskip("torch")
hub = pytest.importorskip("huggingface_hub")
safetensors = pytest.importorskip("safetensors.torch")

# How far the outputs may move, relative to their norm: ten times the dtype's own rounding.
TOLERANCES = {"float16": 10 * 2.0**-11, "bfloat16": 10 * 2.0**-8}


def cast(model, dtype, folder):
    """Return a model's folder, and a copy of it with the weights cast as PyTorch would."""
    original = hub.snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    assert main(["convert", original, str(folder / "model.safetensors"), "--dtype", dtype]) == 0
    expected = {
        name: tensor.to(getattr(torch, dtype)) if tensor.is_floating_point() else tensor
        for name, tensor in safetensors.load_file(f"{original}/model.safetensors").items()
    }
    found = safetensors.load_file(folder / "model.safetensors")
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    return original, str(folder)


def distance(before, after):
    return float((after.float() - before).norm() / before.norm())


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_resnet_in_timm(dtype, tmp_path):
    timm = pytest.importorskip("timm")
    images = torch.randn(4, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    folders = cast("timm/resnet18.a1_in1k", dtype, tmp_path / "cast")
    models = [timm.create_model(f"local-dir:{each}", pretrained=True).eval() for each in folders]
    with torch.no_grad():
        assert 0 < distance(*(model(images) for model in models)) < TOLERANCES[dtype]


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_minilm_in_sentence_transformers(dtype, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    sentences = ["Fortran stores a matrix by columns.", "The river froze in January."]
    folders = cast("sentence-transformers/all-MiniLM-L6-v2", dtype, tmp_path / "cast")
    models = [library.SentenceTransformer(each, device="cpu") for each in folders]
    embeddings = [model.encode(sentences, convert_to_tensor=True) for model in models]
    assert 0 < distance(*embeddings) < TOLERANCES[dtype]
