"""A model as a table in a notebook."""

from xml.etree import ElementTree

import ppl


def test_the_html_table_holds_the_users_text_as_text():
    def body():
        ppl.dim("<i>", 2)
        x = ppl.prior("_a<b> & $c$", ppl.Normal(0, 1), dims="<i>")
        ppl.observe("y", ppl.Poisson(x**2), [1, 2])

    body.__name__ = "<script>"
    table = ElementTree.fromstring(ppl.model(body)()._repr_html_())
    header, prior, outcome = ([cell.text for cell in row.iter("code")] for row in table.iter("tr"))
    assert table.find("caption/code").text == "<script>" and header[0] == "name"
    assert prior == ["_a<b> & $c$", "<i>: 2", "prior", "Normal(0, 1)"]
    assert outcome[2] == "likelihood" and prior[0] in outcome[3]
