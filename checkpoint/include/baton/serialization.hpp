#pragma once

// Lets a State hold any type that Boost.Serialization knows. Include Boost's header for each
// standard container that the type uses, such as <boost/serialization/map.hpp>.

#include <baton/state.hpp>

#include <boost/archive/text_iarchive.hpp>
#include <boost/archive/text_oarchive.hpp>
#include <boost/math/special_functions/nonfinite_num_facets.hpp>
#include <exception>
#include <locale>
#include <sstream>
#include <string>
#include <type_traits>

namespace baton::detail {

/// Uses text archives, since binary ones are not portable between platforms.
template <typename T>
struct NeedsSerializationHeader {
  using Plain = std::remove_const_t<T>;

  static Binding bind(T& value) {
    Binding binding{.type = ElementType::serialized, .is_read_only = std::is_const_v<T>};
    binding.encode = [&value] { return write(value); };
    if constexpr (!std::is_const_v<T>) {
      binding.accepts = [&value](const std::string& text) { return accepts(text, value); };
      binding.decode = [&value](const std::string& text) { read(text, value); };
    }
    return binding;
  }

 private:
  /// The standard facets write NaN and the infinities but cannot read them back.
  static std::locale exact_locale() {
    const std::locale writing{std::locale::classic(),
                              new boost::math::nonfinite_num_put<char>(boost::math::signed_zero)};
    return {writing, new boost::math::nonfinite_num_get<char>};
  }

  static std::string write(const Plain& value) {
    std::ostringstream out;
    out.imbue(exact_locale());
    boost::archive::text_oarchive{out, boost::archive::no_codecvt} << value;
    return out.str();
  }

  /// Returns whether it used all of the text.
  static bool read(const std::string& text, Plain& value) {
    std::istringstream in{text};
    in.imbue(exact_locale());
    boost::archive::text_iarchive{in, boost::archive::no_codecvt} >> value;
    return (in >> std::ws).eof();
  }

  /// A type that can be neither made nor copied has no stand-in to try the text on.
  static bool accepts(const std::string& text, [[maybe_unused]] const Plain& value) {
    try {
      if constexpr (std::is_default_constructible_v<Plain>) {
        Plain trial{};
        return read(text, trial);
      } else if constexpr (std::is_copy_constructible_v<Plain>) {
        Plain trial = value;
        return read(text, trial);
      } else {
        return true;
      }
    } catch (const std::exception&) {
      return false;
    }
  }
};

}  // namespace baton::detail
