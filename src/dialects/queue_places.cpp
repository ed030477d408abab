#include "dialects/queue_places.h"

#include <utility>

#include "dialects/reply.h"
#include "dialects/service.h"

namespace talus {

QueuePlaces::QueuePlaces(Service& service, int count) : service_(service), held_(count) {
  // An idle server takes any request, or one larger than the limit could never run.
  const int before = service.open_choices.fetch_add(count);
  if (before == 0 || before + count <= service.config.max_queued_requests) return;
  service.open_choices -= count;
  throw StatusError(429, "", fmt::format("The server's queue is full ({} open requests). Try again later.", before));
}

void QueuePlaces::add_request(RequestId id) {
  const std::lock_guard lock(mutex_);
  abandoned_ ? service_.engine().abort(id) : requests_.push_back(id);
}

void QueuePlaces::free_one() {
  const std::lock_guard lock(mutex_);
  if (held_ == 0) return;
  --held_;
  --service_.open_choices;
}

void QueuePlaces::abandon() {
  const std::lock_guard lock(mutex_);
  if (held_ == 0) return;
  abandoned_ = true;
  service_.open_choices -= std::exchange(held_, 0);
  for (const RequestId id : requests_) service_.engine().abort(id);
}

}  // namespace talus
