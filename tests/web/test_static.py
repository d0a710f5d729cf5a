"""What holds of the page's sources, and needs no browser to check."""

import re
from pathlib import Path

STATIC = Path(__file__).parents[2] / "service/static"
REFERENCE = re.compile(r'(?:from |url\(|(?:src|href)=)"([^"]+\.(?:js|css|svg))"')


def test_every_file_is_reached_from_a_page_by_relative_paths():
    reached, pending = set(), list(STATIC.glob("*.html"))
    while pending:
        path = pending.pop()
        reached.add(path)
        for target in REFERENCE.findall(path.read_text()):
            assert not re.match(r"/|\w+:", target), f"{path.name} would not work under a prefix"
            # The pages themselves are served one level above their folder.
            base = STATIC.parent if path.suffix == ".html" else path.parent
            if (found := (base / target).resolve()) not in reached:
                pending.append(found)
    assert reached == {path for path in STATIC.rglob("*") if path.is_file()}


def test_no_script_can_turn_text_into_markup_or_code():
    sinks = r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser|eval\(|Function\("
    scripts = list(STATIC.rglob("*.js"))
    assert scripts
    assert [path.name for path in scripts if re.search(sinks, path.read_text())] == []
