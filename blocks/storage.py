"""Reading, saving and deleting blocks. A block's type is given by its slug, such as subjob-mail."""

from contextlib import suppress
from typing import Any

import httpx
from prefect import get_client
from prefect.blocks.core import Block
from prefect.client.schemas.actions import BlockDocumentUpdate
from prefect.client.schemas.objects import BlockDocument
from prefect.exceptions import ObjectNotFound

from subjob.prefect_internals import resolve_result


def list_block_names(block_type: str) -> list[str]:
    client = get_client(sync_client=True)
    try:
        documents = client.read_block_documents_by_type(block_type, include_secrets=False)
    except httpx.HTTPStatusError as error:
        if error.response.status_code == httpx.codes.NOT_FOUND:
            return []  # no block of this type was ever saved
        raise
    return sorted(document.name for document in documents if document.name)  # this query has no pages


def find_block(block_type: str, name: str) -> BlockDocument | None:
    try:
        return get_client(sync_client=True).read_block_document_by_name(name, block_type) if name else None
    except ObjectNotFound:
        return None


def read_block(block_type: str, name: str) -> dict[str, Any] | None:
    """Return the block's fields as they were saved, with its secrets unmasked."""
    document = find_block(block_type, name)
    return document.data if document else None


def save_block(block: Block, name: str) -> str:
    resolve_result(block.save(name, overwrite=True))
    return name


def update_block(block_type: str, name: str, fields: dict[str, Any]) -> None:
    """Replace these fields of the block, and keep the others."""
    if document := find_block(block_type, name):
        get_client(sync_client=True).update_block_document(document.id, BlockDocumentUpdate(data=fields))


def delete_block(block_type: str, name: str) -> None:
    if document := find_block(block_type, name):
        with suppress(ObjectNotFound):
            get_client(sync_client=True).delete_block_document(document.id)
