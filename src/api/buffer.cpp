#include "tilewright/buffer.h"

#include "api/trace.h"

namespace tilewright {

DType Buffer::dtype() const { return published(impl_->buffer->dtype); }

std::vector<Value> Buffer::shape() const {
  std::vector<Value> extents;
  for (const tw::Expr& extent : impl_->buffer->shape) extents.push_back(published(extent));
  return extents;
}

Element Buffer::at(const std::vector<Value>& indices, Location at) const {
  return {slice({indices.begin(), indices.end()}, at), at};
}

Slice Buffer::slice(const std::vector<Subscript>& subscripts, Location at) const {
  return impl_->trace->step(at, [&](tw::Builder& builder) {
    std::vector<tw::Subscript> given;
    for (const auto& [start, stop] : subscripts) {
      given.push_back({start ? internal(*start) : tw::Expr(), stop ? internal(*stop) : tw::Expr(),
                       !start || stop});
    }
    return Bridge::make<Slice>(impl_->trace, builder.view(impl_->buffer, given));
  });
}

Slice::Slice(const Buffer& whole)
    : Slice(Bridge::make<Slice>(Bridge::impl(whole).trace,
                                tw::View::whole(Bridge::impl(whole).buffer))) {}

Slice::Slice(const Element& corner) : Slice(corner.place_) {}

Element::operator Value() const {
  Trace& trace = *Bridge::impl(place_).trace;
  return trace.step(at_, [&](tw::Builder&) { return published(trace.read(internal(place_))); });
}

void Element::operator=(const Operand& x) const {
  const tw::View& element = internal(place_);
  Bridge::impl(place_).trace->step(x.at, [&](tw::Builder& builder) {
    builder.store(element.buffer, element.origin, internal(x.value, element.buffer->dtype));
  });
}

}  // namespace tilewright
