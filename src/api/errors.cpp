#include "tilewright/errors.h"

#include <cstdio>
#include <mutex>
#include <utility>

#include "api/bridge.h"
#include "support/log.h"
#include "support/warnings.h"

namespace tilewright {
namespace {

std::mutex handler_mutex;

WarningHandler& handler() {
  static WarningHandler current;
  return current;
}

}  // namespace

tw::SourceLoc internal(const Location& at) {
  return at.line > 0 ? tw::SourceLoc(at.file, at.line) : tw::SourceLoc();
}

Location published(const tw::SourceLoc& loc) { return {loc.file().data(), loc.line()}; }

WarningHandler set_warning_handler(WarningHandler next) {
  const std::lock_guard lock(handler_mutex);
  return std::exchange(handler(), std::move(next));
}

void report(const tw::SourceLoc& at, const std::string& message) {
  std::unique_lock lock(handler_mutex);
  const WarningHandler current = handler();
  lock.unlock();
  if (current) return calling_user([&] { current(published(at), message); });
  std::fputs(tw::cat(at, ": warning: ", message, '\n').c_str(), stderr);
}

void warn(const tw::SourceLoc& at, const std::string& message) {
  if (tw::admit_warning(at, message)) report(at, message);
}

void finish_compiling(const std::vector<tw::Remark>& remarks) {
  tw::thread_log.clear();
  for (const auto& [loc, message] : remarks) report(loc, message);
}

void rethrow_published(const tw::SourceLoc& at) {
  tw::thread_log.clear();
  try {
    throw;
  } catch (const UsersException& own) {
    std::rethrow_exception(own.thrown);
  } catch (const Error&) {
    throw;
  } catch (const tw::CompileError& error) {
    if (error.loc().known()) throw CompileError(error.what(), published(error.loc()));
    throw CompileError(tw::CompileError(at, error.what()).what(), published(at));
  } catch (const tw::KernelFault& error) {
    throw KernelFault(error.what(), published(error.loc()));
  } catch (const std::invalid_argument& error) {
    throw ArgumentError(error.what());
  } catch (const std::runtime_error& error) {
    throw Error(error.what());
  } catch (const tw::InternalError& error) {
    throw Error(error.what());
  } catch (const std::logic_error& error) {
    throw Error(tw::InternalError(error.what()).what());
  }
}

}  // namespace tilewright
