"""The source digest changes with the code that a function can reach, and with nothing else."""

import pytest

from cumulant.harness.execution.digests import compute_source_digest

FILES = {
    "digested.py": (
        "SCALE = 1\n"
        "def helper(x): return x + 2\n"
        "def unrelated(x): return x + 3\n"
        "def subject(x):\n"
        "    import imported_on_call\n"
        "    return SCALE * helper(x)  # comment\n"
    ),
    "imported_on_call.py": "OFFSET = 4",
    "never_imported.py": "OFFSET = 5",
    "libkernel.so.1": "machine code",
}


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("SCALE = 1", "SCALE = 0", True),
        ("x + 2", "x", True),
        ("OFFSET = 4", "OFFSET = 0", True),
        ("machine code", "rebuilt", True),
        ("x + 3", "x", False),
        ("# comment", "", False),
        ("OFFSET = 5", "OFFSET = 0", False),
    ],
)
def test_digest_depends_on_reachable_code(tmp_path, monkeypatch, old, new, is_changed):
    monkeypatch.syspath_prepend(tmp_path)  # restores the entries that loading adds
    digests = set()
    for replacement in (old, new):
        for name, content in FILES.items():
            (tmp_path / name).write_text(content.replace(old, replacement))
        source = f"{tmp_path / 'digested.py'}:subject"
        digests.add(compute_source_digest.__wrapped__(source, "softplus"))
    assert len(digests) == (2 if is_changed else 1)
