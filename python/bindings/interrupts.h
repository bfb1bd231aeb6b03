#pragma once

namespace tw::python {

/// Whether this is the thread in which Ctrl-C raises KeyboardInterrupt. If so, Ctrl-C is made to
/// end its kernels, unless the program has a handler of its own: that may mean to go on, and then
/// needs their results. Needs the GIL.
bool is_interruptible();

}  // namespace tw::python
