"""A SOAP service that gives a price for a product's code, as a handler for `run_web_server`."""

import re

from tests.support.web import MockReply

WSDL = """<definitions xmlns="http://schemas.xmlsoap.org/wsdl/"
    xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/"
    xmlns:xs="http://www.w3.org/2001/XMLSchema" xmlns:p="urn:prices" targetNamespace="urn:prices">
  <types><xs:schema><xs:import namespace="urn:prices" schemaLocation="{types}"/></xs:schema></types>
  <message name="In"><part name="body" element="p:GetPrice"/></message>
  <message name="Out"><part name="body" element="p:Price"/></message>
  <portType name="Prices">
    <operation name="GetPrice"><input message="p:In"/><output message="p:Out"/></operation>
  </portType>
  <binding name="Soap" type="p:Prices">
    <soap:binding style="document" transport="http://schemas.xmlsoap.org/soap/http"/>
    <operation name="GetPrice"><soap:operation soapAction="urn:GetPrice"/>
      <input><soap:body use="literal"/></input><output><soap:body use="literal"/></output>
    </operation>
  </binding>
  <service name="Prices">
    <port name="Soap" binding="p:Soap"><soap:address location="http://127.0.0.1:1/internal"/></port>
  </service>
</definitions>"""
TYPES = """<schema xmlns="http://www.w3.org/2001/XMLSchema" targetNamespace="urn:prices">
  <element name="GetPrice"><complexType><sequence>
    <element name="code" type="string"/>
  </sequence></complexType></element>
  <element name="Price"><complexType><sequence>
    <element name="amount" type="decimal"/><element name="validFrom" type="date"/>
  </sequence></complexType></element>
</schema>"""
_ENVELOPE = '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{}</s:Body></s:Envelope>'
_XML = {"Content-Type": "text/xml"}


def handle_price_request(request, types="types.xsd"):
    if request.method == "GET":
        return MockReply(TYPES if request.path.endswith(".xsd") else WSDL.format(types=types), headers=_XML)
    code = re.search(r"<code>(.*)</code>", request.body.decode())[1]
    if not re.fullmatch(r"P\d+", code):
        fault = (
            f"<s:Fault><faultcode>s:Client</faultcode><faultstring>No product {code}</faultstring></s:Fault>"
        )
        return MockReply(_ENVELOPE.format(fault), 500, _XML)
    price = f"<amount>{code[1:]}.10</amount><validFrom>2026-01-31</validFrom>"
    return MockReply(_ENVELOPE.format(f'<p:Price xmlns:p="urn:prices">{price}</p:Price>'), headers=_XML)
