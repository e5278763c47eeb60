import pytest
from manual import pages, run_page


@pytest.mark.parametrize("page", pages(on_ray=True))
def test_a_pages_blocks_run_as_one_program(cluster, page, tmp_path):
    run_page(page, tmp_path)
