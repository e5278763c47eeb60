"""The Python in the READMEs and in docs/. `cluster/test_manual.py` runs the pages that need Ray."""

import pytest
from manual import pages, program, run_page


@pytest.mark.parametrize("page", pages(on_ray=False))
def test_a_pages_blocks_run_as_one_program(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", pages(language="py"))
def test_blocks_that_need_more_than_the_tests_have_compile(page):
    compile(program(page, "py"), page, "exec")
