// The CUDA runtime and driver calls that CuPy makes, on host memory. Work runs at once, and vector
// clocks record what a real card would have been free to reorder.
#include <dlfcn.h>
#include <xmmintrin.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <driver_types.h>

#include "launch.h"

#define API extern "C" int
#define LOCK std::lock_guard<std::recursive_mutex> guard(mutex)
using Address = uintptr_t;
using Clock = std::map<Address, long>;  // stream -> its last operation known to have finished
constexpr int INVALID = 1, NO_MEMORY = 2, BUSY = 46, NO_CARDS = 100, NO_DEVICE = 101;
constexpr int NOT_READY = 600;
constexpr int PINNED = -1;  // in place of a device's number

struct Block { size_t size; int device; };
struct Access { Address first, last; bool writes; long tick; const char* what; };
struct Upload { std::string_view source; size_t hash; long tick; };
struct Download { void* target; std::string bytes; long tick; };
struct Stream {
    int device = 0;
    unsigned flags = 0;
    Clock clock{};
    std::vector<Access> pending{};
    std::vector<Upload> uploads{};
    std::vector<Download> downloads{};
};
struct Event { int device = 0; Clock clock{}; double seconds = 0; int polls = 0; };
struct Card {  // filled in from cupy_rig/cards.py
    const char* name;
    int major, minor, multiprocessors, clock, memory_clock, bus_bits;
    int float64_ratio, float16_group, extra_bits;
};

static long setting(const char* name, long fallback) {
    return getenv(name) ? atol(getenv(name)) : fallback;
}

// Never destroyed: CuPy frees memory while the process exits.
static auto& mutex = *new std::recursive_mutex;
static auto& blocks = *new std::map<Address, Block>;
static auto& streams = *new std::map<Address, Stream>;  // key d is the null stream of device d
static auto& finished = *new Clock;                     // what the host has waited for
static const int devices = setting("RIG_DEVICES", 1);
static size_t used[16];
static thread_local int current;

extern "C" {
void (*rig_observer)(const char* kind, const char* name, size_t amount);
int rig_faults;
// Tests change these three through cupy_rig.
size_t rig_capacity = setting("RIG_MEMORY_MB", 4096) << 20;
Card rig_card;
int rig_busy_device = -1;
}

static void observe(const char* kind, const char* name, size_t amount = 0) {
    if (rig_observer) rig_observer(kind, name, amount);
}

API rig_fault(const char* what, const char* why) {
    fprintf(stderr, "rig fault: %s: %s\n", what, why);
    rig_faults++;
    return INVALID;
}
API rig_ok() { return 0; }

// Streams.

static Address key_of(Address stream) { return stream <= 2 ? current : stream; }
static Stream& stream_at(Address key) {
    return streams.try_emplace(key, Stream{int(key)}).first->second;
}
static void merge(Clock& into, const Clock& from) {
    for (auto [key, tick] : from) into[key] = std::max(into[key], tick);
}

static int host_waits(const Clock& clock) {
    merge(finished, clock);
    int status = 0;
    for (auto& [key, stream] : streams) {
        const long done = finished[key];
        std::erase_if(stream.pending, [&](Access& each) { return each.tick <= done; });
        std::erase_if(stream.uploads, [&](Upload& each) {
            if (each.tick > done) return false;
            if (std::hash<std::string_view>()(each.source) != each.hash)
                status = rig_fault("upload", "pinned memory changed before the copy was awaited");
            return true;
        });
        std::erase_if(stream.downloads, [&](Download& each) {
            if (each.tick > done) return false;
            each.bytes.copy(static_cast<char*>(each.target), each.bytes.size());
            return true;
        });
    }
    return status;
}

// Starts an operation. The null stream and the blocking streams wait for each other.
API rig_begin(Address handle, const char* what) {
    LOCK;
    const Address key = key_of(handle);
    Stream& stream = stream_at(key);
    if (stream.device != current) return rig_fault(what, "the stream is another device's");
    for (auto& [other_key, other] : streams) {
        const bool blocking = !stream.flags && !other.flags, null = key < 16 || other_key < 16;
        if (other.device == current && blocking && null) merge(stream.clock, other.clock);
    }
    merge(stream.clock, finished);
    stream.clock[key]++;
    return 0;
}

// Memory.

static const Block* block_of(Address first, size_t size) {
    auto at = blocks.upper_bound(first);
    if (at == blocks.begin()) return nullptr;
    --at;
    return first + size <= at->first + at->second.size ? &at->second : nullptr;
}

API rig_device_of(Address first) {
    LOCK;
    const Block* block = block_of(first, 1);
    return block ? block->device : PINNED;
}

static int touch(Address handle, Address first, size_t size, bool writes, const char* what) {
    const Block* block = block_of(first, size);
    if (!block || block->device == PINNED) return rig_fault(what, "not inside device memory");
    const Address key = key_of(handle);
    Stream& stream = stream_at(key);
    for (auto& [other_key, other] : streams) {
        if (other_key == key) continue;
        const long ordered = stream.clock[other_key];
        for (auto each = other.pending.rbegin(); each != other.pending.rend(); ++each) {
            if (each->tick <= ordered) break;
            if (first < each->last && each->first < first + size && (writes || each->writes))
                return rig_fault(what, (std::string("races with ") + each->what).c_str());
        }
    }
    stream.pending.push_back({first, first + size, writes, stream.clock[key], what});
    return 0;
}

// `what` must outlive the call.
API rig_touch(Address handle, Address first, size_t size, int writes, const char* what) {
    LOCK;
    if (!size) return 0;
    if (int owner = rig_device_of(first); owner != PINNED && owner != current)
        return rig_fault(what, "the memory is another device's");
    return touch(handle, first, size, writes, what);
}

API rig_adopt(Address first, size_t size) { LOCK; blocks[first] = {size, current}; return 0; }

static int allocate(void** out, size_t size, int device) {
    LOCK;
    *out = nullptr;
    if (!size) return 0;
    if (current == rig_busy_device) return BUSY;
    if (device != PINNED && used[device] + size > rig_capacity) return NO_MEMORY;
    if (posix_memalign(out, 512, size)) return NO_MEMORY;
    if (device != PINNED) used[device] += size, memset(*out, 0xff, size);  // NaN in every type
    blocks[Address(*out)] = {size, device};
    return 0;
}

static int wait_for_device(int device) {
    LOCK;
    Clock all;
    for (auto& [key, stream] : streams)
        if (device == PINNED || stream.device == device) merge(all, stream.clock);
    return host_waits(all);
}

API cudaMalloc(void** out, size_t size) {
    observe("malloc", "cudaMalloc", size);
    return allocate(out, size, current);
}
API cudaHostAlloc(void** out, size_t size, unsigned) {
    observe("pin", "cudaHostAlloc", size);
    return allocate(out, size, PINNED);
}
API cudaFree(void* pointer) {
    LOCK;
    if (!pointer) return 0;
    auto at = blocks.find(Address(pointer));
    if (at == blocks.end()) return rig_fault("cudaFree", "not an allocation");
    wait_for_device(at->second.device);
    if (at->second.device != PINNED) used[at->second.device] -= at->second.size;
    blocks.erase(at);
    free(pointer);
    return 0;
}
API cudaFreeHost(void* pointer) { return cudaFree(pointer); }
API cudaMemGetInfo(size_t* free, size_t* total) {
    observe("query", "cudaMemGetInfo");
    if (current == rig_busy_device) return BUSY;
    *free = rig_capacity - std::min(rig_capacity, used[current]);
    *total = rig_capacity;
    return 0;
}
API cudaPointerGetAttributes(cudaPointerAttributes* out, void* pointer) {
    LOCK;
    const Block* block = block_of(Address(pointer), 1);
    const bool on_card = block && block->device != PINNED;
    out->type = on_card ? cudaMemoryTypeDevice
                : block ? cudaMemoryTypeHost
                        : cudaMemoryTypeUnregistered;
    out->device = on_card ? block->device : block ? 0 : cudaInvalidDeviceId;
    out->devicePointer = block ? pointer : nullptr;
    out->hostPointer = on_card ? nullptr : pointer;
    return 0;
}

API cudaMemcpyAsync(void* to, const void* from, size_t size, int kind, Address handle) {
    const bool to_card = rig_device_of(Address(to)) != PINNED;
    const bool from_card = rig_device_of(Address(from)) != PINNED;
    const char* what = !to_card ? "download" : from_card ? "copy" : "upload";
    observe(what, "cudaMemcpy", size);
    LOCK;
    if (!size) return 0;
    if (kind != cudaMemcpyDefault && kind != to_card + 2 * from_card)
        return rig_fault(what, "the pointers do not match the direction");
    if (rig_begin(handle, what) || (to_card && touch(handle, Address(to), size, true, what)) ||
        (from_card && touch(handle, Address(from), size, false, what)))
        return INVALID;
    Stream& stream = stream_at(key_of(handle));
    const long tick = stream.clock[key_of(handle)];
    const std::string_view source(static_cast<const char*>(from), size);
    if (!to_card && block_of(Address(to), size)) {  // pinned memory is NaN until the host waits
        stream.downloads.push_back({to, std::string(source), tick});
        memset(to, 0xff, size);
        return 0;
    }
    memmove(to, from, size);
    if (!from_card && block_of(Address(from), size))
        stream.uploads.push_back({source, std::hash<std::string_view>()(source), tick});
    return to_card ? 0 : host_waits(stream.clock);
}
API cudaMemcpy(void* to, const void* from, size_t size, int kind) {
    if (int status = cudaMemcpyAsync(to, from, size, kind, 0)) return status;
    if (rig_device_of(Address(to)) != PINNED && rig_device_of(Address(from)) != PINNED) return 0;
    observe("wait", "cudaMemcpy");
    LOCK;
    return host_waits(stream_at(current).clock);
}
API cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size, Address handle) {
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, handle);
}
API cudaMemcpyPeer(void* to, int, const void* from, int, size_t size) {
    return wait_for_device(PINNED) || cudaMemcpyPeerAsync(to, 0, from, 0, size, 0) ||
           wait_for_device(PINNED);
}
API cudaMemsetAsync(void* to, int value, size_t size, Address handle) {
    observe("memset", "cudaMemset", size);
    if (rig_begin(handle, "memset") || rig_touch(handle, Address(to), size, true, "memset"))
        return INVALID;
    memset(to, value, size);
    return 0;
}
API cudaMemset(void* to, int value, size_t size) { return cudaMemsetAsync(to, value, size, 0); }

API cudaStreamCreateWithFlags(Address* out, unsigned flags) {
    static Address next = 0x1000;
    observe("create", "stream");
    if (current == rig_busy_device) return BUSY;
    LOCK;
    streams[*out = next += 0x10] = {current, flags};
    return 0;
}
API cudaStreamCreate(Address* out) { return cudaStreamCreateWithFlags(out, 0); }
API cudaStreamCreateWithPriority(Address* out, unsigned flags, int) {
    return cudaStreamCreateWithFlags(out, flags);
}
API cudaStreamGetFlags(Address handle, unsigned* out) {
    LOCK;
    *out = stream_at(key_of(handle)).flags;
    return 0;
}
API cudaStreamDestroy(Address handle) {
    LOCK;
    if (stream_at(handle).clock[handle] > finished[handle]) return 0;  // its work is still queued
    streams.erase(handle), finished.erase(handle);
    for (auto& [key, stream] : streams) stream.clock.erase(handle);
    return 0;
}
API cudaStreamIsCapturing(Address, int* out) { return *out = 0; }
API cudaStreamSynchronize(Address handle) {
    observe("wait", "cudaStreamSynchronize");
    LOCK;
    return host_waits(stream_at(key_of(handle)).clock);
}
API cudaStreamQuery(Address handle) { return cudaStreamSynchronize(handle); }
API cudaDeviceSynchronize() {
    observe("wait", "cudaDeviceSynchronize");
    return wait_for_device(current);
}
API cudaStreamWaitEvent(Address handle, Event* event, unsigned) {
    LOCK;
    merge(stream_at(key_of(handle)).clock, event->clock);
    return 0;
}

API cudaEventCreateWithFlags(Event** out, unsigned) { *out = new Event{current}; return 0; }
API cudaEventCreate(Event** out) { return cudaEventCreateWithFlags(out, 0); }
API cudaEventDestroy(Event* event) { delete event; return 0; }
API cudaEventRecord(Event* event, Address handle) {
    LOCK;
    if (event->device != current) return rig_fault("event", "it is another device's");
    if (rig_begin(handle, "event")) return INVALID;
    const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
    *event = {current, stream_at(key_of(handle)).clock, now.count()};
    return 0;
}
API cudaEventSynchronize(Event* event) {
    observe("wait", "cudaEventSynchronize");
    LOCK;
    return host_waits(event->clock);
}
API cudaEventQuery(Event* event) {  // as late as is plausible, so that polling hides no race
    LOCK;
    for (auto [key, tick] : event->clock)
        if (streams.count(key) && tick > finished[key] && ++event->polls < 100) return NOT_READY;
    return host_waits(event->clock);
}
API cudaEventElapsedTime(float* out, Event* start, Event* end) {
    *out = 1e3 * (end->seconds - start->seconds);
    return 0;
}

// Devices. They are all alike, and have no peer access.

API cudaGetLastError() { return 0; }
API cudaDriverGetVersion(int* out) { *out = 13000; return 0; }
API cudaRuntimeGetVersion(int* out) { *out = 13000; return 0; }
API cudaGetDeviceCount(int* out) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    *out = visible && !*visible ? 0 : devices;
    return *out ? 0 : NO_CARDS;
}
API cudaGetDevice(int* out) { *out = current; return 0; }
API cudaSetDevice(int device) {
    if (device < 0 || device >= devices) return NO_DEVICE;
    current = device;
    return 0;
}
API cudaDeviceCanAccessPeer(int* out, int, int) { return *out = 0; }
API cudaDeviceGetAttribute(int* out, int attribute, int) {
    switch (attribute) {
        case cudaDevAttrComputeCapabilityMajor: *out = rig_card.major; break;
        case cudaDevAttrComputeCapabilityMinor: *out = rig_card.minor; break;
        case cudaDevAttrMultiProcessorCount: *out = rig_card.multiprocessors; break;
        case cudaDevAttrClockRate: *out = rig_card.clock; break;
        case cudaDevAttrMemoryClockRate: *out = rig_card.memory_clock; break;
        case cudaDevAttrGlobalMemoryBusWidth: *out = rig_card.bus_bits; break;
        case cudaDevAttrMaxThreadsPerBlock: *out = 1024; break;
        case cudaDevAttrWarpSize: *out = 32; break;
        case cudaDevAttrSingleToDoublePrecisionPerfRatio: *out = rig_card.float64_ratio; break;
        default: *out = 0;
    }
    return 0;
}
API cudaGetDeviceProperties(cudaDeviceProp* out, int device) {
    if (device < 0 || device >= devices) return NO_DEVICE;
    memset(out, 0, offsetof(cudaDeviceProp, reserved));
    strcpy(out->name, rig_card.name);
    out->totalGlobalMem = rig_capacity, out->multiProcessorCount = rig_card.multiprocessors;
    out->major = rig_card.major, out->minor = rig_card.minor;
    out->warpSize = 32, out->maxThreadsPerBlock = 1024;
    return 0;
}

// Kernels. A module's image is the path of a shared library.

API cuGetErrorName(int, const char** out) { *out = "CUDA_ERROR"; return 0; }
API cuGetErrorString(int, const char** out) { *out = "see the rig fault on stderr"; return 0; }
API cuCtxGetCurrent(Address* out) { *out = current + 1; return 0; }
API cuCtxGetDevice(int* out) { return cudaGetDevice(out); }
API cuModuleUnload(void*) { return 0; }
API cuModuleLoadData(void** out, const char* path) {
    observe("module", path);
    return (*out = dlopen(path, RTLD_NOW)) ? 0 : rig_fault("module", dlerror());
}
API cuModuleGetFunction(void** out, void* module, const char* name) {
    *out = dlsym(module, (std::string("rig_kernel_") + name).c_str());
    return *out ? 0 : rig_fault(name, "no such kernel");
}

extern "C" {
dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(16) char rig_shared[48 << 10];
void rig_switch(void** save, void* load);
}
asm(R"(.text
.globl rig_switch
rig_switch: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi); mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret)");

static struct Fiber { void* stack; RigWait wait; dim3 index; } fibers[1024], *running;
static void *scheduler, **arguments;
static RigKernel* kernel;
static Address launch_stream;
static size_t launch_bytes;
static int launch_status;

extern "C" void rig_yield(RigWait wait) {
    running->wait = wait;
    rig_switch(&running->stack, scheduler);
}
extern "C" void rig_argument(const void* first, size_t span, size_t bytes) {
    launch_status |= rig_touch(launch_stream, Address(first), span, true, kernel->name);
    launch_bytes += bytes;
}
static void fiber_main() { kernel->call(arguments), rig_yield(RIG_DONE); }

static void run_block(unsigned count) {
    constexpr size_t STACK = (32 << 10) + 64;  // odd, to spread the stacks over the cache
    alignas(64) static char stacks[1024][STACK];
    for (unsigned t = 0; t < count; t++) {
        const unsigned row = t / blockDim.x;
        const dim3 index = {t % blockDim.x, row % blockDim.y, row / blockDim.y};
        if (kernel->style == RIG_THREADS) { threadIdx = index, kernel->call(arguments); continue; }
        void** top = reinterpret_cast<void**>(stacks[t] + STACK);
        top[-2] = reinterpret_cast<void*>(fiber_main);
        fibers[t] = {top - 8, RIG_WARP, index};
    }
    for (bool again = kernel->style == RIG_FIBERS; again;) {
        for (unsigned warp = 0; warp < count; warp += 32)
            for (bool ready = true; std::exchange(ready, false);)
                for (unsigned t = warp; t < std::min(count, warp + 32); t++) {
                    if ((running = fibers + t)->wait != RIG_WARP) continue;
                    threadIdx = running->index;
                    rig_switch(&scheduler, running->stack);
                    ready |= running->wait == RIG_WARP;
                }
        again = false;
        for (unsigned t = 0; t < count; t++)
            if (fibers[t].wait == RIG_BLOCK) fibers[t].wait = RIG_WARP, again = true;
    }
}

static int launch(RigKernel* function, dim3 grid, dim3 block, Address handle, void** values) {
    kernel = function, arguments = values, launch_stream = handle, launch_bytes = 0;
    const size_t threads = size_t(block.x) * block.y * block.z;
    if (!grid.x || grid.x >> 31 || grid.y > 65535 || grid.z > 65535 || !threads || threads > 1024)
        return rig_fault(kernel->name, "the grid or the block is out of range");
    launch_status = rig_begin(handle, kernel->name);
    kernel->check(arguments);
    if (launch_status) return INVALID;
    gridDim = grid, blockDim = block;
    const unsigned flags = _mm_getcsr();
    if (kernel->flushes) _mm_setcsr(flags | 0x8040);
    if (kernel->style == RIG_LOOP) kernel->call(arguments);
    else
        for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
            for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
                for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block(threads);
    _mm_setcsr(flags);
    return 0;
}

API cuLaunchKernel(RigKernel* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                   unsigned by, unsigned bz, unsigned shared, Address handle, void** values) {
    if (shared > sizeof rig_shared) return rig_fault(function->name, "too much shared memory");
    std::unique_lock lock(mutex);
    const int status = launch(function, {gx, gy, gz}, {bx, by, bz}, handle, values);
    const size_t bytes = launch_bytes;
    lock.unlock();
    observe("kernel", function->name, bytes);
    return status;
}
