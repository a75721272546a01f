import keras_hub
import numpy as np
import pytest

from common.backend import keras
from common.errors import InputError
from common.models import splitting
from common.models.heads import logits
from common.models.member import Branch, Member, Schedule
from common.models.network import build_network, find_taps
from common.models.registry import IMAGENET, find_backbone
from common.models.weights import get_expected_scaling, load_backbone, save_weights
from tests.tiny import NO_NETWORK, build_small_backbone, run_python

PIXELS = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype(np.float32)


def build_single_branch_network(name, weights=None, **branch_options):
    """Return a linear head on the backbone `name`, loaded from `weights`, in a Branch with `branch_options`."""
    branch = Branch(find_backbone(str(name), prefer_hub=True), **branch_options)
    member = Member("member", (branch,), lambda outputs, classes: logits(outputs[0], classes), Schedule(1, 1, 1e-3))
    return build_network(member, 3, 32, weights and str(weights), seed=0)


def build_tiny_vit():
    return keras_hub.models.ViTBackbone((32, 32, 3), 8, num_layers=3, num_heads=2, hidden_dim=8, mlp_dim=16)


@pytest.mark.parametrize("tuned_layers", [0, 2, 3, 5, "all"])
def test_the_frozen_and_trainable_parts_compose_to_the_backbone(tuned_layers):
    model = build_small_backbone()
    parts = splitting.split_backbone(splitting.extract_feature_model(model), tuned_layers, "custom")
    np.testing.assert_allclose(keras.Sequential(parts)(PIXELS), model(PIXELS), atol=1e-6)
    trainable = [layer for layer in model.layers if layer.trainable_weights]
    last_layers = model.layers if tuned_layers == "all" else model.layers[len(model.layers) - tuned_layers :]
    assert trainable == [layer for layer in last_layers if layer.weights]
    assert all(not part.trainable_weights for part in parts if part.name == "custom_frozen")


def test_the_trunk_ends_at_the_last_tensor_that_no_connection_skips():
    # The last five layers begin inside the residual block, so the cut comes just before that block.
    trunk, _ = splitting.split_backbone(build_small_backbone(), 5, "custom")
    assert [type(layer).__name__ for layer in trunk.layers] == ["InputLayer", "Rescaling", "Conv2D"]


def test_an_unrolled_vit_computes_the_same_outputs():
    vit = build_tiny_vit()
    vit.set_weights([np.random.default_rng(0).normal(0, 0.3, weight.shape) for weight in vit.weights])
    np.testing.assert_allclose(splitting.extract_feature_model(vit)(PIXELS / 255), vit(PIXELS / 255), atol=1e-5)


def test_saved_vit_and_swin_members_load_in_a_new_process(tmp_path):
    swin = keras_hub.models.SwinTransformerBackbone((32, 32, 3), 8, (2, 2), (1, 2), window_size=4)
    swin.save_to_preset(tmp_path / "microsoft--swin-tiny-patch4-window7-224")
    build_tiny_vit().save_to_preset(tmp_path / "google--vit-base-patch16-224")
    np.save(tmp_path / "pixels.npy", PIXELS)
    expected = []
    for name in ("vit-b16", "swin-t"):
        network = build_single_branch_network(name, tmp_path, tuned_layers=2)
        full_model = network.build_full_model()
        full_model.save(tmp_path / f"{name}.keras")
        expected.append(full_model(PIXELS))
        assert list(find_taps(full_model, {name: network.chains[0].tap})) == [name]
    run_python(
        NO_NETWORK + "import numpy as np; from pathlib import Path; from common.runs.predictor import load_member\n"
        "f = Path(sys.argv[1]); x = np.load(f / 'pixels.npy')\n"
        "np.save(f / 'out.npy', [load_member(f / f'{n}.keras')(x) for n in ('vit-b16', 'swin-t')])",
        tmp_path,
    )
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-6)


def test_a_custom_greyscale_classifier_of_another_size_becomes_a_member(tmp_path):
    layers = [keras.Input((20, 24, 1)), keras.layers.Conv2D(5, 3), keras.layers.Flatten(), keras.layers.Dense(7)]
    keras.Sequential(layers).save(tmp_path / "My Model.keras")
    network = build_single_branch_network(tmp_path / "My Model.keras")
    assert (network.chains[0].name, network.chains[0].trunk_shape) == ("my-model", (5,))
    np.testing.assert_allclose(network.build_full_model()(PIXELS).numpy().sum(axis=1), 1, atol=1e-6)


def test_a_keras_cv_backbone_becomes_a_member(tmp_path):
    keras_cv = pytest.importorskip("keras_cv")
    backbone = keras_cv.models.DenseNetBackbone(
        stackwise_num_repeats=[1, 1], include_rescaling=True, input_shape=(32, 32, 3)
    )
    backbone.save(tmp_path / "cv.keras")
    trunk = build_single_branch_network(tmp_path / "cv.keras").chains[0].trunk
    np.testing.assert_allclose(trunk(PIXELS), backbone(PIXELS).numpy().mean((1, 2)), atol=1e-5)


def test_a_member_file_that_contains_code_is_rejected(tmp_path):
    keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Lambda(lambda x: x + 1)]).save(tmp_path / "code.keras")
    with pytest.raises(InputError, match="Lambda"):
        build_single_branch_network(tmp_path / "code.keras")


def test_the_error_for_missing_weights_names_the_file_and_the_download_command(tmp_path):
    with pytest.raises(InputError, match=r"vgg19\.weights\.h5 is missing.*xaimed download"):
        build_single_branch_network("VGG-19", tmp_path)


@pytest.mark.pretrained
def test_downloaded_weights_load_with_the_network_blocked(tmp_path):
    backbone = find_backbone("resnet18", prefer_hub=True)
    try:
        save_weights(backbone, tmp_path)
    except InputError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    offline = run_python(
        NO_NETWORK
        + "from common.models.registry import find_backbone; from common.models.weights import load_backbone\n"
        "print(load_backbone(find_backbone('resnet18', prefer_hub=True), 32, sys.argv[1]).weights[0].numpy().sum())",
        tmp_path,
    )
    assert float(offline.stdout) == pytest.approx(load_backbone(backbone, 32, None).weights[0].numpy().sum())

    (tmp_path / "timm--resnet18.a1_in1k").rename(tmp_path / "example--model")
    scaling = get_expected_scaling(find_backbone("hf://example/model", prefer_hub=True), str(tmp_path))
    np.testing.assert_allclose([scaling.mean, scaling.standard_deviation], [IMAGENET.mean, IMAGENET.standard_deviation])
