from subjob import rows


def test_a_buffer_keeps_copies_in_order_beyond_its_memory():
    buffer, row = rows.Buffer(), rows.Row(text="x" * 1_000)
    for row.number in range(3_000):
        buffer.write(row)

    assert [buffered.number for buffered in rows.concat(buffer, buffer)] == [*range(3_000)] * 2
