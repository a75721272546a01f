import numpy as np
import pytest
from PIL import Image

from common.data.dataset import read_dataset
from common.leakage.audit import audit_dataset
from common.preprocessing.concealment import RETOUCHING_CAPTION
from common.report.audit_page import write_audit


@pytest.mark.parametrize("show_ids", [False, True])
def test_the_caption_states_when_the_examples_are_retouched(tmp_path, show_ids):
    images = np.random.default_rng(0).integers(256, size=(3, 64, 64), dtype=np.uint8)
    for label, indices in {"a": [0, 1], "b": [1, 2]}.items():
        (directory := tmp_path / "data" / label).mkdir(parents=True)
        for index in indices:
            Image.fromarray(images[index]).save(directory / f"{index}.png")
    audit = audit_dataset(read_dataset(tmp_path / "data"))
    page = write_audit(audit, tmp_path / "audit", show_ids).read_text(encoding="utf-8")
    assert page.count("<img") == 2
    assert page.count(RETOUCHING_CAPTION) == (0 if show_ids else 2)
