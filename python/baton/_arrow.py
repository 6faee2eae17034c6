"""pyarrow behind the interface in session/data/internal/data/arrow_library.hpp.

session/data/arrow/plugin.cpp does the same for C++. This is imported only for a file that needs it.
"""

from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

Block: TypeAlias = tuple[int, int, list[int], list[int]]


def _as_batch(table: Any) -> Any:
    return table.combine_chunks().to_batches()[0]


class ParquetFile:
    def __init__(self, path: bytes) -> None:
        self._source = pa.OSFile(path)
        self._plain = self._reader()
        self._with_dictionaries: Any = None
        self._growth: dict[int, float] = {}
        self._metadata = self._plain.metadata
        self.schema = self._plain.schema_arrow

    def _reader(self, **options: Any) -> Any:
        return pq.ParquetFile(
            self._source, page_checksum_verification=True, pre_buffer=False, **options
        ).reader

    def list_blocks(self) -> list[Block]:
        blocks = []
        for number in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(number)
            chunks = [group.column(leaf) for leaf in range(group.num_columns)]
            sizes = [self._unpacked_size(number, leaf, one) for leaf, one in enumerate(chunks)]
            blocks.append((group.num_rows, number, sizes, [chunk.num_values for chunk in chunks]))
        return blocks

    def _unpacked_size(self, group: int, leaf: int, chunk: Any) -> int:
        """Strings that are stored by how they differ from the last are measured, once."""
        stored: int = chunk.total_uncompressed_size
        if "DELTA_BYTE_ARRAY" not in chunk.encodings or stored == 0:
            return stored
        if leaf not in self._growth:
            self._growth[leaf] = max(self.read(group, leaf).get_total_buffer_size() / stored, 1)
        return int(stored * self._growth[leaf])

    def read(self, address: int, leaf: int) -> Any:
        chunk = self._metadata.row_group(address).column(leaf)
        reader = self._plain
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
            dictionary = chunk.data_page_offset - chunk.dictionary_page_offset
            if chunk.total_compressed_size - dictionary <= 4 * chunk.num_values + 65536:
                self._with_dictionaries = reader = self._with_dictionaries or self._reader(
                    metadata=self._metadata, read_dictionary=range(self._metadata.num_columns)
                )
        return _as_batch(reader.read_row_group(address, column_indices=[leaf], use_threads=False))


class IpcFile:
    def __init__(self, path: bytes, is_stream: bool, is_mapped: bool = False) -> None:
        self._path, self._is_stream = path, is_stream
        self._source = pa.memory_map(path) if is_mapped else pa.OSFile(path)
        self._open()
        self.schema = self._reader.schema

    def _open(self) -> None:
        self._source.seek(0)
        open_reader = pa.ipc.open_stream if self._is_stream else pa.ipc.open_file
        self._reader = open_reader(self._source, options=pa.ipc.IpcReadOptions(use_threads=False))

    def list_blocks(self) -> list[Block]:
        """Where the file is mapped, a batch's values are read only if they are compressed."""
        mapped = IpcFile(self._path, self._is_stream, is_mapped=True)
        return mapped._walk_stream() if self._is_stream else mapped._walk_file()

    def _walk_file(self) -> list[Block]:
        batches = map(self._reader.get_batch, range(self._reader.num_record_batches))
        return [(len(one), at, [one.get_total_buffer_size()], []) for at, one in enumerate(batches)]

    def _walk_stream(self) -> list[Block]:
        blocks: list[Block] = []
        address = 0
        for batch in self._reader:
            blocks.append((len(batch), address, [batch.get_total_buffer_size()], []))
            address = self._source.tell()
        stats = self._reader.stats
        if stats.num_dictionary_deltas or stats.num_replaced_dictionaries:
            raise ValueError("its dictionaries change from batch to batch. Save it as Parquet")
        if self._source.tell() != self._source.size():
            raise ValueError(
                "more follows the end of its stream. Keep each stream in a file of its own"
            )
        return blocks

    def read(self, address: int, _leaf: int) -> Any:
        # A stream's dictionaries come with its first batch, whose address is 0.
        if self._is_stream and address == 0:
            self._open()
        elif self._is_stream:
            if self._reader.stats.num_record_batches == 0:
                self._reader.read_next_batch()
            self._source.seek(address)
        reader = self._reader
        batch = reader.read_next_batch() if self._is_stream else reader.get_batch(address)
        batch.validate(full=True)
        return batch


def _without_dates(kind: Any) -> Any:
    if pa.types.is_timestamp(kind):
        return pa.string()
    if pa.types.is_list(kind):
        return pa.list_(_without_dates(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_dates(field.type)) for field in kind])
    return kind


def _is_valid(table: Any) -> bool:
    """Before Arrow 27, a list that begins with a null loses it while its type is being inferred."""
    try:
        table.validate()
    except pa.ArrowInvalid:
        return False
    return True


def parse_json(text: bytes) -> Any:
    def parse(schema: Any = None) -> Any:
        whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text))
        options = pyarrow.json.ParseOptions(explicit_schema=schema)
        return pyarrow.json.read_json(pa.BufferReader(text), whole, options)

    table = parse()
    inferred = pa.struct(table.schema)
    if (wanted := _without_dates(inferred)) != inferred or not _is_valid(table):
        table = parse(pa.schema(wanted))
    return _as_batch(table)
