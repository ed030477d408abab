#include "kv/page_pool.h"

namespace talus {

BlockId PagePool::allocate(int pages) {
  const BlockId block = take_page();
  pages_[block] = {.size = pages, .references = 1, .serial = ++last_serial_};
  PageId last = block;
  for (int i = 1; i < pages; ++i) {
    const PageId page = take_page();
    pages_[page] = {};
    pages_[std::exchange(last, page)].next = page;
  }
  used_ += pages;
  return block;
}

void PagePool::retain(BlockId block) {
  if (pages_[block].references++ > 0) return;
  dequeue(block);
  used_ += pages_[block].size;
}

void PagePool::release(BlockId block) {
  if (--pages_[block].references > 0) return;
  used_ -= pages_[block].size;
  put_away(block);
}

void PagePool::set_retention(BlockId block, Retention retention) {
  const bool resting = !in_use(block);
  if (resting) dequeue(block);
  pages_[block].retention = retention;
  if (resting) put_away(block);
}

PageId PagePool::take_page() {
  if (free_.empty()) {
    if (spare_.oldest != kNoBlock) {
      evict(spare_.oldest);
    } else if (std::ssize(pages_) < capacity_) {
      pages_.emplace_back();
      return static_cast<PageId>(pages_.size() - 1);
    } else {
      evict(kept_.oldest);
    }
  }
  const PageId page = free_.back();
  free_.pop_back();
  return page;
}

void PagePool::evict(BlockId block) {
  on_evict_(block);
  set_retention(block, Retention::none);
}

void PagePool::put_away(BlockId block) {
  Page& head = pages_[block];
  if (head.retention == Retention::none) {
    head.serial = 0;
    for (PageId page = block; page != kNoBlock; page = next_page(page)) free_.push_back(page);
    return;
  }
  Queue& queue = queue_of(head);
  head.older = std::exchange(queue.newest, block);
  head.newer = kNoBlock;
  (head.older == kNoBlock ? queue.oldest : pages_[head.older].newer) = block;
}

void PagePool::dequeue(BlockId block) {
  const Page& head = pages_[block];
  Queue& queue = queue_of(head);
  (head.older == kNoBlock ? queue.oldest : pages_[head.older].newer) = head.newer;
  (head.newer == kNoBlock ? queue.newest : pages_[head.newer].older) = head.older;
}

}  // namespace talus
