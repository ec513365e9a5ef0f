from tests.support.operator_tables import PAGE, page


def test_the_page_of_operators_is_current():
    assert PAGE.read_text("utf-8") == page(), "run python -m tests.support.operator_tables"
