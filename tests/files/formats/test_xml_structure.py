"""Mixed content, namespaces, and the fields of a record's ancestors."""

import pytest

from subjob.errors import InputError
from subjob.files import read
from subjob.files.formats import xml_records
from subjob.files.options import FileOptions
from tests.support.errors import raises_error
from tests.support.files import build_text_schema, write_file

XSI = 'xmlns:i="http://www.w3.org/2001/XMLSchema-instance"'


@pytest.fixture(params=[16, 10_000], ids=["many chunks", "one chunk"])
def read_xml(request, tmp_path, monkeypatch):
    monkeypatch.setattr(xml_records, "_CHUNK_BYTES", request.param)

    def read_xml(content, schema=None, **options):
        return read(write_file(tmp_path, content, "a.xml"), schema, **options).read_all()[0].to_pydict()

    return read_xml


def test_mixed_content_is_the_whole_text(read_xml):
    remarks = ["<em>Fragile</em>", "plain", "Keep <em>very <u>cold</u></em> and <em>dry</em>."]
    content = "".join(f"<box><id>1</id><remark>{remark}</remark></box>" for remark in remarks)
    assert read_xml(f"<a>{content}</a>")["remark"] == ["Fragile", "plain", "Keep very cold and dry."]
    assert read_xml("<a><p>H<sub>2</sub>O</p><p>salt</p></a>", record="p")["p"] == ["H2O", "salt"]


def test_a_number_is_not_joined_with_its_child(read_xml):
    assert read_xml(f"<a>{'<b><price>5<tax>1</tax></price></b>' * 2}</a>") == {
        "price.tax": [1, 1],
        "price": [5, 5],
    }


def test_equal_names_in_different_namespaces_are_different_columns(read_xml):
    books = '<b><dc:name>Atlas</dc:name><dc:year>1999</dc:year></b><b><name m:x="1" x="2">Shelf</name></b>'
    assert read_xml(f'<a xmlns="urn:a" xmlns:dc="urn:dc" xmlns:m="urn:m">{books}</a>') == {
        "dc:name": ["Atlas", None],
        "year": [1999, None],
        "name.m:x": [None, 1],
        "name.x": [None, 2],
        "name": [None, "Shelf"],
    }


def test_a_schema_gets_the_prefixed_column_when_the_plain_one_is_absent(read_xml):
    content = f'<a xmlns:dc="urn:dc">{"<b><dc:name>Atlas</dc:name></b>" * 2}</a>'
    columns = read_xml(content, build_text_schema("name", "dc_name"), optional=["name"])
    assert columns == {"name": [None, None], "dc_name": ["Atlas", "Atlas"]}


def test_xsi_type_is_a_column_unless_it_types_a_plain_value(read_xml):
    pets = '<pet i:type="Cat" type="indoor"><age i:type="int">3</age></pet>'
    pets += '<pet i:type="Dog"><age i:nil="1"/></pet>'
    assert read_xml(f"<a {XSI}>{pets}</a>") == {
        "xsi:type": ["Cat", "Dog"],
        "type": ["indoor", None],
        "age": [3, None],
    }


@pytest.mark.parametrize(
    "options", [{}, {"record": "reading"}, {"schema": build_text_schema("hour", "site")}]
)
@pytest.mark.parametrize("sites", [["Graz"], ["Graz", "Huế"]])
def test_one_group_and_many_give_rows_with_the_parents_attribute(read_xml, options, sites):
    meters = "".join(f'<meter site="{site}"><reading hour="a"/><reading hour="b"/></meter>' for site in sites)
    assert read_xml(f'<log version="2">{meters}</log>', **options) == {
        "hour": ["a", "b"] * len(sites),
        "site": [site for site in sites for _ in range(2)],
    }


def test_groups_stay_the_records_if_one_is_empty_or_the_schema_names_their_list(read_xml):
    meter = '<meter site="Graz"><reading hour="a"/><reading hour="b"/></meter>'
    assert read_xml(f'<log>{meter}<meter site="Huế"/></log>')["site"] == ["Graz", "Huế"]
    assert read_xml(f"<log>{meter * 2}</log>", build_text_schema("site", "reading"))["site"] == [
        "Graz",
        "Graz",
    ]


@pytest.mark.parametrize(
    "client",
    [
        '<client id="1" credit="500"><tag k="a"/><tag k="b"/></client>',
        '<client id="1"><phone kind="home">12</phone><phone kind="work">13</phone></client>',
    ],
)
def test_an_element_with_an_amount_or_with_repeated_values_stays_the_record(read_xml, client):
    assert read_xml(f"<a>{client * 2}</a>")["id"] == [1, 1]


def test_a_record_inherits_only_from_its_own_ancestors(read_xml):
    content = (
        '<a day="Mon"><order id="7"><client>Roy</client><line id="1"/><line id="2"/><sum>5</sum></order>'
        '<order><line id="3"/><sum>6</sum></order></a>'
    )
    assert read_xml(content, record="line") == {
        "id": [1, 2, 3],
        "order.id": [7, 7, None],
        "order.client": ["Roy", "Roy", None],
    }
    assert read_xml(content, build_text_schema("day"), record="line") == {"day": ["Mon"] * 3}


def test_a_list_with_one_item_is_offered_as_the_record(read_xml):
    balance, entry = "<Bal><Amt>1</Amt><Dt>x</Dt></Bal>", "<Ntry><Amt>5</Amt><Sts>BOOK</Sts></Ntry>"
    content = f"<Doc><Hdr><Id>1</Id></Hdr><Stmt><Id>2</Id>{balance * 2}{entry}</Stmt></Doc>"
    with raises_error(InputError, "records.ambiguous") as raised:
        read_xml(content)
    raised.match(r"Doc\.Stmt\.Bal, Doc\.Stmt\.Ntry")
    assert read_xml(content, record="Ntry") == {"Amt": [5], "Sts": ["BOOK"], "Stmt.Id": [2]}


def test_an_api_reply_keeps_mixed_text_and_namespaces(tmp_path):
    path = write_file(tmp_path, '<a xmlns:m="urn:m"><t>Go <b>on</b> now</t><m:t>x</m:t></a>', "reply")
    document, _, _ = xml_records.read_document(path, FileOptions())
    assert document == {"a": {"t": {"b": "on", "": "Go on now"}, "m:t": "x"}}
