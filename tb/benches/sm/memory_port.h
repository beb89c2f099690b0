// Global memory, as a driver plays it behind an SM's AXI4 master.
#pragma once

#include <deque>

#include "stream_driver.h"

constexpr size_t LINE_BYTES = 128;
constexpr uint8_t DECODE_ERROR = 3;

struct Memory {
    std::vector<uint8_t> bytes;
    std::vector<bool> touched;
    uint64_t l2_cycles, miss_cycles;
    bool holds(uint64_t address) const { return address < bytes.size(); }
};

// One SM's AXI4 master, whose transactions are single whole lines and are answered in order.
struct Port {
    Stream &ar, &r, &aw, &w, &b;
    struct Read { uint64_t due, address; };
    struct Write { uint8_t data[LINE_BYTES], strobes[LINE_BYTES / 8]; };
    struct Response { uint64_t due; bool failed; };
    std::deque<Read> reads;
    std::deque<uint64_t> write_addresses;
    std::deque<Write> writes;
    std::deque<Response> responses;

    // The signals of a channel come in the order of its payload's fields.
    static uint64_t address_on(const Stream& channel) { return *static_cast<uint64_t*>(channel.signals[0].storage); }
    static void set(Stream& channel, int signal, uint8_t value) { *static_cast<uint8_t*>(channel.signals[signal].storage) = value; }

    void offer(Memory& memory, uint64_t cycle) {
        if (r.taken || !*r.valid) {
            *r.valid = !reads.empty() && reads.front().due <= cycle;
            if (*r.valid) {
                const uint64_t address = reads.front().address;
                reads.pop_front();
                if (memory.holds(address)) std::memcpy(r.signals[0].storage, &memory.bytes[address], LINE_BYTES);
                set(r, 1, memory.holds(address) ? 0 : DECODE_ERROR);
                set(r, 2, 0);
                set(r, 3, 1);
            }
        }
        if (b.taken || !*b.valid) {
            *b.valid = !responses.empty() && responses.front().due <= cycle;
            if (*b.valid) {
                set(b, 0, responses.front().failed ? DECODE_ERROR : 0);
                set(b, 1, 0);
                responses.pop_front();
            }
        }
    }

    void take_requests(Memory& memory, uint64_t cycle) {
        if (ar.taken) {
            const uint64_t address = address_on(ar);
            const bool misses = memory.holds(address) && !memory.touched[address / LINE_BYTES];
            if (misses) memory.touched[address / LINE_BYTES] = true;
            reads.push_back({cycle + (misses ? memory.miss_cycles : memory.l2_cycles), address});
        }
        if (aw.taken) write_addresses.push_back(address_on(aw));
        if (w.taken) {
            Write& write = writes.emplace_back();
            std::memcpy(write.data, w.signals[0].storage, sizeof write.data);
            std::memcpy(write.strobes, w.signals[1].storage, sizeof write.strobes);
        }
    }

    bool has_write() const { return !write_addresses.empty() && !writes.empty(); }

    void answer_write(uint64_t due, bool failed) {
        responses.push_back({due, failed});
        write_addresses.pop_front();
        writes.pop_front();
    }

    void take(Memory& memory, uint64_t cycle) {
        take_requests(memory, cycle);
        if (has_write()) write_line(memory, cycle);
    }

    void write_line(Memory& memory, uint64_t cycle) {
        const uint64_t address = write_addresses.front();
        const Write& write = writes.front();
        for (size_t n = 0; n < LINE_BYTES && memory.holds(address); n++)
            if (write.strobes[n / 8] >> n % 8 & 1) memory.bytes[address + n] = write.data[n];
        answer_write(cycle + memory.l2_cycles, !memory.holds(address));
    }
};
