// Carrying beats between models, late and with random stalls.
#pragma once

#include <map>

#include "stream_driver.h"

// The bytes of a stream's signals in turn, as in a file of beats.
using Beat = std::string;

struct Clock {
    std::bernoulli_distribution idles, stalls;
    std::mt19937_64 random;
    uint64_t cycle = 0, last_handshake = 0;

    bool happens(std::bernoulli_distribution& chance) { return chance.p() && chance(random); }
    uint64_t jitter(uint64_t most_cycles) { return most_cycles ? random() % (most_cycles + 1) : 0; }

    void settle(Model& model) {
        for (Stream& stream : model.streams)
            if (!stream.is_input) *stream.ready = !happens(stalls);
        model.set_clock(0);
        for (Stream& stream : model.streams) {
            stream.taken = *stream.valid && *stream.ready;
            if (stream.taken) last_handshake = cycle;
        }
    }
};

// One stream of a model, and the layout of its beats.
struct Wire {
    Stream& stream;

    Wire(Model& model, const char* name) : stream(*model.find(name)) {}

    size_t bytes_before(size_t signal) const {
        size_t bytes = 0;
        for (size_t n = 0; n < signal; n++) bytes += stream.signals[n].bytes();
        return bytes;
    }
    size_t beat_bytes() const { return bytes_before(stream.signals.size()); }

    const Field& field(const char* name) const {
        for (const Field& each : stream.fields)
            if (!std::strcmp(each.name, name)) return each;
        std::abort();
    }
    size_t first_bit(const Field& field) const { return 8 * bytes_before(field.signal) + field.offset; }

    // For a field of whole bytes, of any length.
    char* bytes_of(Beat& beat, const char* name) const { return &beat[first_bit(field(name)) / 8]; }

    uint64_t get(const Beat& beat, const char* name) const {
        const Field& place = field(name);
        uint64_t value = 0;
        for (size_t n = 0, bit = first_bit(place); n < size_t(place.bits); n++, bit++)
            value |= uint64_t(beat[bit / 8] >> bit % 8 & 1) << n;
        return value;
    }

    void set(Beat& beat, const char* name, uint64_t value) const {
        const Field& place = field(name);
        for (size_t n = 0, bit = first_bit(place); n < size_t(place.bits); n++, bit++)
            beat[bit / 8] = (beat[bit / 8] & ~(1 << bit % 8)) | (value >> n & 1) << bit % 8;
    }
};

struct Outlet : Wire {
    using Wire::Wire;

    bool taken() const { return stream.taken; }
    uint64_t get(const char* name) const { return Wire::get(beat(), name); }

    Beat beat() const {
        Beat bytes;
        for (const Signal& signal : stream.signals) bytes.append(static_cast<char*>(signal.storage), signal.bytes());
        return bytes;
    }
};

// Offers beats in the order of the cycles at which they are due, and in the order of `push` within a cycle.
struct Inlet : Wire {
    using Wire::Wire;
    std::multimap<uint64_t, Beat> waiting;

    bool is_empty() const { return waiting.empty() && !*stream.valid; }
    Beat blank() const { return Beat(beat_bytes(), 0); }
    void push(uint64_t due, Beat beat) { waiting.emplace_hint(waiting.end(), due, std::move(beat)); }

    void push(uint64_t due, const char* name, uint64_t value) {
        Beat beat = blank();
        set(beat, name, value);
        push(due, beat);
    }

    // Beats `first` to `end` - 1 of a file's bytes.
    void push(uint64_t due, const std::string& file, size_t first, size_t end) {
        for (size_t n = first, size = beat_bytes(); n < end; n++) push(due, file.substr(n * size, size));
    }

    void offer(Clock& clock) {
        if (*stream.valid && !stream.taken) return;
        *stream.valid = !waiting.empty() && waiting.begin()->first <= clock.cycle && !clock.happens(clock.idles);
        if (!*stream.valid) {
            if (stream.taken) drive_junk(stream, clock.random);
            return;
        }
        const char* bytes = waiting.begin()->second.data();
        for (Signal& signal : stream.signals) {
            std::memcpy(signal.storage, bytes, signal.bytes());
            bytes += signal.bytes();
        }
        waiting.erase(waiting.begin());
    }
};

static std::string read_file(const std::string& name) {
    FILE* file = open_file(name, "rb");
    std::string bytes;
    char block[1 << 16];
    while (const size_t count = std::fread(block, 1, sizeof block, file)) bytes.append(block, count);
    require(!std::ferror(file) && !std::fclose(file), name);
    return bytes;
}

static void write_file(const std::string& name, const void* bytes, size_t count) {
    FILE* file = open_file(name, "wb");
    require(std::fwrite(bytes, 1, count, file) == count && !std::fclose(file), name);
}
