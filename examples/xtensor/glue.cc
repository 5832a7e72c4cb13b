// xtensor's broadcasting, as it comes in Debian's libxtensor-dev:
//   crossrig check --subject examples/xtensor/glue.cc --suite broadcast
//       --cflags='-O1 -g0 -idirafter /usr/include'
#include <crossrig.h>

#include <xtensor/xadapt.hpp>
#include <xtensor/xarray.hpp>

template <class T>
static auto view(const crossrig_tensor &t) {
  std::vector<size_t> shape(t.shape, t.shape + t.ndim);
  return xt::adapt(static_cast<const T *>(t.data), xt::compute_size(shape), xt::no_ownership(),
                   shape);
}

template <class T, class Op>
static crossrig_status apply(crossrig_call *call, const crossrig_tensor *in, Op op) try {
  xt::xarray<T> result = op(view<T>(in[0]), view<T>(in[1]));
  std::vector<int64_t> shape(result.shape().begin(), result.shape().end());
  void *out = crossrig_output(call, nullptr, in->dtype, shape.data(), int32_t(shape.size()));
  if (!out) return crossrig_error(call, "out of memory");
  std::copy(result.begin(), result.end(), static_cast<T *>(out));
  return CROSSRIG_OK;
} catch (const xt::broadcast_error &error) {
  return crossrig_error(call, "%s", error.what());
}

static crossrig_status subtract(crossrig_call *call, const crossrig_tensor *in, int32_t) {
  auto op = [](const auto &a, const auto &b) { return a - b; };
  if (in->dtype.code == CROSSRIG_FLOAT && in->dtype.bits == 32) return apply<float>(call, in, op);
  if (in->dtype.code == CROSSRIG_UINT && in->dtype.bits == 64) return apply<uint64_t>(call, in, op);
  return CROSSRIG_UNSUPPORTED;
}
CROSSRIG_EXPORT("subtract", subtract)
