"""A domain that one file outside `common` defines, registers and trains with."""

import functools
import re
from typing import ClassVar

import numpy as np
import pytest
from PIL import Image

import xaimed
from common.data import domain
from common.data.phantoms import generate_phantom_scan
from common.report.blocks import Section, Text
from tests.tiny import QUICK_CEOE

SUBJECTS = [f"mouse{index:02}" for index in range(12)]


def run_census_study(experiment):
    """Return a report section that counts the subjects of `experiment`."""
    return Section("Census", [Text(f"The colony has {experiment.dataset.rows.subject.nunique()} mice.")])


class Toy(xaimed.Domain):
    """Scans of mice, stored as cage1/CLASS/mouse07_slice2.png."""

    name = "toy"
    wrapper_directories = (r"cage\d",)
    studies: ClassVar = {"census": run_census_study}

    def parse_path(self, path):
        """Return the id of the mouse in `path`."""
        return {"subject": match[1]} if (match := re.search(r"(mouse\d+)_slice", path)) else {}


@pytest.fixture
def data(tmp_path):
    for index, subject in enumerate(SUBJECTS):
        label = ("healthy", "lesion")[index % 2]
        directory = tmp_path / "data" / f"cage{index % 3}" / label
        directory.mkdir(parents=True, exist_ok=True)
        for position, image in enumerate(generate_phantom_scan(label, 2, 48, np.random.default_rng(index))[0]):
            Image.fromarray((255 * image).astype(np.uint8)).save(directory / f"{subject}_slice{position}.png")
    return tmp_path / "data"


def test_a_registered_domain_gives_a_run_its_subjects_classes_and_report_section(data, custom_backbone, monkeypatch):
    monkeypatch.setattr(domain, "_load_domains", functools.cache(domain._load_domains.__wrapped__))
    generic_rows = xaimed.manifest(data)
    assert set(generic_rows.subject) == {""} and set(generic_rows.label) == {"cage0", "cage1", "cage2"}

    xaimed.register_domain(Toy)
    options = QUICK_CEOE | {"members": custom_backbone, "domain": "toy", "studies": "census"}
    run = xaimed.train("ceoe-net", data, out=data.parent / "run", **options)
    assert run.classes == ["healthy", "lesion"]
    assert sorted(set(run.manifest.subject)) == SUBJECTS
    assert (run.record["reading"]["domain"], run.record["data"]["subject_source"]) == ("toy", "path")
    assert "The colony has 12 mice." in run.report.read_text(encoding="utf-8")
    assert run.read(data).rows.subject.nunique() == len(SUBJECTS)

    domain._load_domains.cache_clear()  # as in a process that has not registered the domain
    with pytest.raises(xaimed.InputError, match=r"Unknown domain 'toy'.*register_domain"):
        xaimed.load_run(run.folder).predict(data)
