#include "api/loops.h"
#include "builder/builder.h"

namespace tilewright::loops {
namespace {

tw::loops::Algorithm::Domain domain_of(const Algorithm::Values& iterators,
                                       const DomainOptions& options) {
  return tw::loops::Algorithm::Domain::of(internal(iterators),
                                          options.where ? internal(*options.where) : tw::Expr(),
                                          options.shares ? internal(*options.shares) : tw::Expr());
}

}  // namespace

struct Tensor::Impl {
  tw::Buffer buffer;
};

Value Tensor::at(const std::vector<Value>& indices, Location at) const {
  return guarded(at, [&] { return published(tw::read_element(impl_->buffer, internal(indices))); });
}

Algorithm::Algorithm(const std::string& name, Location at)
    : impl_(std::make_shared<Impl>(Impl{{name, internal(at)}})) {}

Value Algorithm::size(const std::string& name, DType dtype, Location at) {
  return Builder(name, at).size(name, dtype, at);
}

Tensor Algorithm::input(const std::string& name, DType dtype, const Values& shape, Location at) {
  return guarded(at, [&] {
    return Bridge::make<Tensor>(
        impl_->algorithm.tensor(name, internal(dtype), internal(shape), true));
  });
}

Tensor Algorithm::output(const std::string& name, DType dtype, const Values& shape, Location at) {
  return guarded(at, [&] {
    return Bridge::make<Tensor>(
        impl_->algorithm.tensor(name, internal(dtype), internal(shape), false));
  });
}

Value Algorithm::scalar(const std::string& name, DType dtype, Location at) {
  return guarded(at, [&] { return published(impl_->algorithm.scalar(name, internal(dtype))); });
}

Tensor Algorithm::temporary(const std::string& name, DType dtype, const Values& shape,
                            Location at) {
  return guarded(at, [&] {
    return Bridge::make<Tensor>(impl_->algorithm.temporary(name, internal(dtype), internal(shape)));
  });
}

Value Algorithm::iterator(const std::string& name, const Value& start, const Value& stop,
                          Location at) {
  return guarded(at, [&] {
    return published(impl_->algorithm.iterator(name, internal(start), internal(stop)));
  });
}

void Algorithm::update(const std::string& name, const Values& iterators, const Value& element,
                       const Value& value, const DomainOptions& options, Location at) {
  guarded(at, [&] {
    const tw::Expr place = internal(element);
    impl_->algorithm.update(name, domain_of(iterators, options), place,
                            internal(value, place.dtype()), internal(at));
  });
}

Tensor Algorithm::computation(const std::string& name, const Values& iterators, const Value& value,
                              const DomainOptions& options, Location at) {
  return guarded(at, [&] {
    return Bridge::make<Tensor>(impl_->algorithm.computation(name, domain_of(iterators, options),
                                                             internal(value), internal(at)));
  });
}

}  // namespace tilewright::loops
