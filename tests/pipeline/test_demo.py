from pathlib import Path

import numpy as np
from PIL import Image

import xaimed


def test_the_demo_learns_the_phantoms_and_its_maps_peak_in_the_planted_region(demo):
    table = demo.predictions
    assert (table.predicted == table.label).mean() > 0.9
    assert "synthetic" in demo.report.read_text(encoding="utf-8")

    paths = sorted(table.query("label != 'healthy' and predicted == label").path)
    maps = xaimed.explain(demo, paths, method="gradcam").maps
    masks = np.array([Image.open(demo.folder / "phantoms" / "masks" / f"{Path(path).stem}.png") for path in paths]) > 0
    hits = np.mean([mask.flat[heat.argmax()] for mask, heat in zip(masks, maps, strict=True)])
    print(f"The peak lies in the planted region for {hits:.1%} of {len(paths)} images.")
    assert hits >= 0.8
    assert not masks[:, 40:56, 40:56].any()
