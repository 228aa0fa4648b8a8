import pytest

from tools import reference


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_generated_page_is_up_to_date(name):
    written = (reference.FOLDER / f"{name}.md").read_text(encoding="utf-8")

    assert written == reference.render(name), "Run `python -m tools.reference`."
