#include "core/encoding.hpp"

#include <baton/error.hpp>

#include <unicode/ucsdet.h>
#include <unicode/unistr.h>

#include <span>

namespace baton::detail {

std::string detect_encoding(std::string_view bytes) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector{ucsdet_open(&status)};
  ucsdet_setText(detector.getAlias(), bytes.data(), static_cast<int>(bytes.size()), &status);
  int count = 0;
  const UCharsetMatch** matches = ucsdet_detectAll(detector.getAlias(), &count, &status);
  std::string found = "windows-1252";
  // Only ICU's Unicode answers count. It tells the one-byte code pages apart by a language's
  // letter frequencies, and so misreads a file as short as a table's header.
  for (const UCharsetMatch* match : std::span{matches, static_cast<std::size_t>(count)}) {
    constexpr int kMoreThanPossible = 25;
    const std::string_view name = ucsdet_getName(match, &status);
    if (name.starts_with("UTF") && ucsdet_getConfidence(match, &status) >= kMoreThanPossible) {
      found = name;
      if (!name.starts_with("UTF-32")) break;  // Digits between tabs in UTF-16 also pass for that.
    }
  }
  return found;
}

std::string to_utf8(std::string_view bytes, const std::string& encoding) {
  const icu::UnicodeString text{bytes.data(), static_cast<int>(bytes.size()), encoding.c_str()};
  if (text.isBogus() != 0) throw Error("ICU cannot read " + encoding + " here. Use UTF-8.");
  std::string utf8;
  return text.toUTF8String(utf8);
}

}  // namespace baton::detail
