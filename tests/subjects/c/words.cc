// Needs C++'s runtime: containers, exceptions and a static constructor.
#include <crossrig.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace shelf {
static const std::vector<std::string> words = {"zero", "three"};

__attribute__((noinline)) int length_of(int64_t index) {
  return static_cast<int>(words.at(static_cast<size_t>(index)).size());
}
}  // namespace shelf

template <bool catches>
static crossrig_status length(crossrig_call *call, const crossrig_tensor *inputs, int32_t) {
  auto *output =
      static_cast<int32_t *>(crossrig_output(call, nullptr, {CROSSRIG_INT, 32, 1}, {}, 0));
  int64_t index = *static_cast<const int64_t *>(inputs[0].data);
  if (!catches) {
    *output = shelf::length_of(index);
    return CROSSRIG_OK;
  }
  try {
    *output = shelf::length_of(index);
  } catch (const std::out_of_range &) {
    return crossrig_error(call, "no such word");
  }
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("length", length<true>)
CROSSRIG_EXPORT("careless_length", length<false>)
