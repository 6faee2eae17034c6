#include "formats/signatures.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <boost/crc.hpp>

namespace baton::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kZipStart = "PK\x03\x04";

constexpr std::string_view kUnpack = "Unpack it.";
constexpr std::string_view kSaveSheet = "Save the sheet as CSV.";
constexpr std::string_view kSaveArrays = "Load it in Python, and save its arrays with numpy.savez.";
constexpr std::string_view kSaveTable = "Convert it to Parquet or CSV.";
constexpr std::string_view kDecode =
    "Decode such files into one .npy or HDF5 array, or load them yourself by the indices of "
    "Dataset::range.";

constexpr ForeignFormat kTorch{"a file from torch.save", kSaveArrays};
constexpr ForeignFormat kPickle{"a Python pickle", kSaveArrays};
constexpr ForeignFormat kShortPickle{kPickle.name, kPickle.advice, ".pkl .pickle .p .joblib .pt "};
constexpr ForeignFormat kNetcdf{"a classic netCDF file",
                                "Convert it to netCDF-4, which is HDF5, with `nccopy -k nc4`."};
constexpr ForeignFormat kTiff{"a TIFF image", kDecode, ".tif .tiff "};
constexpr ForeignFormat kZip{"a zip archive",
                             "Unpack it. Baton reads one only if it is an .npz file."};
constexpr ForeignFormat kTar{
    "a tar archive, as WebDataset's shards are",
    "Unpack it if it holds data files. Convert a shard's samples to Parquet, or load them "
    "yourself by the indices of Dataset::range."};
constexpr ForeignFormat kLlmc{"a token file of llm.c", "Read it with Dataset::tokens."};

struct Signature {
  std::string_view bytes;
  ForeignFormat format;
  std::size_t offset = 0;
};

// The first that matches counts.
constexpr auto kSignatures = std::to_array<Signature>({
    {"ustar\0"sv, kTar, 257},
    {"ustar  \0"sv, kTar, 257},
    {"\x89HDF", {"HDF5, but gzipped or damaged", "Unpack it, or copy it again."}},
    {"\x0E\x03\x13\x01", {"an HDF4 file", "Convert it with h4toh5."}},
    {"CDF\x01", kNetcdf},
    {"CDF\x02", kNetcdf},
    {"CDF\x05", kNetcdf},
    {"MATLAB 5.0 MAT-file",
     {"a MATLAB file", "Load it with scipy.io.loadmat, and save its arrays with numpy.savez."}},
    {"1AY&SY", {"compressed with bzip2", kUnpack}, 4},
    {"\xFD\x37zXZ", {"compressed with xz", kUnpack}},
    {"\x28\xB5\x2F\xFD", {"compressed with zstd", kUnpack}},
    {"\x04\x22\x4D\x18", {"compressed with LZ4", kUnpack}},
    {"7z\xBC\xAF\x27\x1C", {"a 7-Zip archive", kUnpack}},
    {"Rar!\x1A\x07", {"a RAR archive", kUnpack}},
    {kZipStart, kZip},
    {"PK\x05\x06", kZip},
    {"\xD0\xCF\x11\xE0", {"an Excel workbook", kSaveSheet}},
    {"SQLite format 3", {"an SQLite database", "Export a table as Parquet or CSV."}},
    {"DUCK", {"a DuckDB database", "Export a table as Parquet or CSV.", ".duckdb .db "}, 8},
    {"ORC", {"an Apache ORC file", kSaveTable, ".orc "}},
    {"Obj\x01", {"an Apache Avro file", kSaveTable}},
    {"FEA1", {"a Feather file of version 1", "Save it again with pyarrow.feather.write_feather."}},
    {"PARE", {"an encrypted Parquet file", "Save it without encryption.", ".parquet "}},
    {"<stata_dta>", {"a Stata file", kSaveTable}},
    {"$FL2", {"an SPSS file", kSaveTable}},
    {"\xC2\xEA\x81\x60\xB3\x14\x11\xCF", {"a SAS file", kSaveTable}, 12},
    {"RDX2\n", {"an R data file", kSaveTable}},
    {"RDX3\n", {"an R data file", kSaveTable}},
    {"X\n\0\0\0"sv, {"an R data file", kSaveTable, ".rds "}},
    {"SIMPLE  =   ", {"a FITS file", kSaveArrays}},
    {"GGUF", {"a GGUF model", "Check the path."}},
    {"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46", kTorch},
    {"MMIDIDX\0\0"sv,
     {"the index of a Megatron token file",
      "Dataset::tokens reads it as NAME.idx, with NAME.bin beside it."}},
    {"TNTIDX\0\0"sv,
     {"a token index in the old format of fairseq and Megatron",
      "Preprocess the text again with `--dataset-impl mmap`."}},
    {"\x88\xD8\x34\x01", kLlmc},
    {"\xA1\xD9\x34\x01", kLlmc},
    {"\x89PNG", {"a PNG image", kDecode}},
    {"\xFF\xD8\xFF\xE0", {"a JPEG image", kDecode}},
    {"\xFF\xD8\xFF", {"a JPEG image", kDecode, ".jpg .jpeg "}},
    {"GIF87a", {"a GIF image", kDecode}},
    {"GIF89a", {"a GIF image", kDecode}},
    {"II*\0"sv, kTiff},
    {"MM\0*"sv, kTiff},
    {"DICM", {"a DICOM image", kDecode}, 128},
    {"n+1\0"sv, {"a NIfTI image", kDecode, ".nii "}, 344},
    {"RIFF", {"a WAV, WebP or AVI file", kDecode}},
    {"fLaC", {"a FLAC recording", kDecode}},
    {"OggS", {"an Ogg recording", kDecode}},
    {"ftyp", {"an MP4 video or a HEIF image", kDecode}, 4},
    {"%PDF-", {"a PDF document", "Extract its text or tables."}},
    {"\x1F\x8B", {"gzipped twice", "Unpack it once.", ".gz "}},
    {"\x80\x02", kShortPickle},
    {"\x80\x03", kShortPickle},
    {"\x80\x04", kShortPickle},
    {"\x80\x05", kShortPickle},
});

bool has_part(std::string_view bytes, std::string_view part) {
  return bytes.find(part) != std::string_view::npos;
}

/// Empty unless it is a zip archive.
std::string_view first_member(std::string_view head) {
  constexpr std::size_t kNameOffset = 30;
  if (!head.starts_with(kZipStart) || head.size() < kNameOffset) return {};
  return head.substr(kNameOffset, number_at<std::uint16_t>(head, 26));
}

std::optional<ForeignFormat> zipped_format(std::string_view head) {
  const std::string_view member = first_member(head);
  if (member.ends_with("/data.pkl")) return kTorch;
  if (member == "mimetype" && has_part(head, "opendocument.spreadsheet")) {
    return ForeignFormat{"an OpenDocument spreadsheet", kSaveSheet};
  }
  if (member == "[Content_Types].xml" || member.starts_with("_rels/") ||
      member.starts_with("docProps/") || member.starts_with("xl/")) {
    return ForeignFormat{"an Excel workbook or another Office document", kSaveSheet};
  }
  return std::nullopt;
}

/// A record starts with its length, and then the length's masked CRC-32C.
bool is_tfrecord(std::string_view head) {
  if (head.size() < 12) return false;
  const std::uint32_t crc =
      boost::crc<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true>(head.data(), 8);
  return number_at<std::uint32_t>(head, 8) == std::rotr(crc, 15) + 0xA282EAD8U;
}

bool is_safetensors(std::string_view head) {
  return head.size() > 8 && number_at<std::uint32_t>(head, 4) == 0 && head[8] == '{' &&
         (has_part(head, R"("data_offsets")") || has_part(head, R"("__metadata__")"));
}

/// By the protocol's number, and then a frame's length, a container, or a class of NumPy or pandas.
bool is_surely_pickle(std::string_view head) {
  if (head.size() < 11 || head[0] != '\x80' || head[1] < 2 || head[1] > 5) return false;
  const std::string_view rest = head.substr(2);
  if (head[1] >= 4) return rest[0] == '\x95' && number_at<std::uint32_t>(rest, 5) == 0;
  return std::ranges::any_of(
      std::array{"}q\0"sv, "]q\0"sv, "}q\1"sv, "]q\1"sv, "cnumpy"sv, "cpandas"sv},
      [&](std::string_view start) { return rest.starts_with(start); });
}

}  // namespace

bool has_control_bytes(std::string_view bytes) {
  return std::ranges::any_of(bytes,
                             [](unsigned char c) { return c < '\t' || (c > '\r' && c < '\x1A'); });
}

bool is_parquet(std::string_view head) {
  return head.starts_with("PAR1") && has_control_bytes(head.substr(0, 64));
}

bool is_arrow_file(std::string_view head) { return head.starts_with("ARROW1\0\0"sv); }

bool is_arrow_stream(std::string_view head) {
  // A marker, the padded length of the schema, and the offset of that flatbuffer's root.
  const auto length = number_at<std::uint32_t>(head, 4);
  const auto root = number_at<std::uint32_t>(head, 8);
  return head.starts_with("\xFF\xFF\xFF\xFF") && length % 8 == 0 && root % 4 == 0 && root > 0 &&
         root < std::min(length, 64U);
}

bool is_npz(std::string_view head) { return first_member(head).ends_with(".npy"); }

std::optional<ForeignFormat> foreign_binary_format(std::string_view head) {
  // Text may spell a signature, as a table with the column "ORC" does.
  if (!has_control_bytes(head)) return std::nullopt;
  if (const auto format = zipped_format(head)) return format;
  if (is_surely_pickle(head)) return kPickle;
  if (is_safetensors(head)) return ForeignFormat{"a safetensors file", kSaveArrays};
  if (is_tfrecord(head)) {
    return ForeignFormat{"a TFRecord file", "Parse it with TensorFlow, and save it as Parquet."};
  }
  for (const auto& [bytes, format, offset] : kSignatures) {
    if (offset < head.size() && head.substr(offset).starts_with(bytes)) return format;
  }
  return std::nullopt;
}

}  // namespace baton::detail
