// One node: it carries commands to the SMs that its hub chooses, and stores to its memory or to its hub.
#pragma once

#include <algorithm>

#include "memory_port.h"
#include "wires.h"

Model* new_hub(int argc, char** argv);

constexpr int QUEUES = 4;
constexpr const char* QUEUE_NAMES[QUEUES] = {"load", "matrix", "vector", "store"};
constexpr uint64_t NEVER = -1;
constexpr uint64_t RESTART_CYCLES = 4;  // after a status, until an SM is at rest and needs no clock

// The arguments after those of every driver, in the order in which run.py gives them.
struct Settings {
    uint64_t nodes, sms, counted, nodes_shift, data_start, barrier_kind, l2_cycles, miss_cycles;
    uint64_t start_cycles, release_cycles, link_cycles, link_jitter_cycles, memory_jitter_cycles;
};

// A row of the file `tiles`: where the tile's beats lie in the node's files.
struct TileBeats {
    struct { uint64_t first, gate, end; } queues[QUEUES];
    uint64_t first_flag, end_flag;
};

// A row of the file `records`, in the order of `RECORD` in files.py.
struct Record {
    uint64_t sm = 0, placed = NEVER, started = NEVER, released = NEVER, sent = NEVER, done = NEVER, activity_beats = 0;
};

struct Sm {
    std::unique_ptr<Model> model;
    std::vector<Inlet> queues;
    Outlet status, activity;
    Port port;
    uint64_t tile = 0, first_cycle = NEVER, last_cycle = NEVER;

    explicit Sm(Model* top)
        : model(top), status(*top, "status"), activity(*top, "activity"),
          port{*top->find("m_axi_ar"), *top->find("m_axi_r"), *top->find("m_axi_aw"), *top->find("m_axi_w"),
               *top->find("m_axi_b")} {
        for (const char* name : QUEUE_NAMES) queues.emplace_back(*top, name);
        top->reset();
    }
};

class Node {
    const Settings& settings;
    Clock& clock;
    const std::string folder;
    std::unique_ptr<Model> hub;

  public:
    Inlet flit_in{*hub, "flit_in"}, credit_in{*hub, "credit_in"}, reply_in{*hub, "reply_in"};
    Outlet flit_out{*hub, "flit_out"}, credit_out{*hub, "credit_out"}, reply_out{*hub, "reply_out"};

    Node(int number, const Settings& settings, Clock& clock, int argc, char** argv)
        : settings(settings), clock(clock), folder(std::to_string(number) + "/"), hub(new_hub(argc, argv)) {
        hub->reset();
        for (uint64_t n = 0; n < settings.sms; n++) sms.emplace_back(new_top(argc, argv));
        for (const char* name : QUEUE_NAMES) commands.push_back(read_file(folder + name + ".beats"));
        for (Inlet* inlet : {&tile, &wait}) {
            const std::string beats = read_file(folder + inlet->stream.name + ".beats");
            inlet->push(0, beats, 0, beats.size() / inlet->beat_bytes());
        }
        const std::string table = read_file(folder + "tiles"), bytes = read_file(folder + "memory");
        tiles.resize(table.size() / sizeof(TileBeats));
        std::memcpy(tiles.data(), table.data(), table.size());
        records.resize(tiles.size());
        activities.resize(tiles.size());
        statuses.resize(tiles.size() * sms[0].status.beat_bytes());
        memory.bytes.assign(bytes.begin(), bytes.end());
        memory.touched.resize(bytes.size() / LINE_BYTES);
    }

    bool is_finished() const {
        if (done_tiles < tiles.size() || !writes.empty()) return false;
        return std::all_of(inlets.begin(), inlets.end(), [](const Inlet* inlet) { return inlet->is_empty(); }) &&
               std::none_of(hub->streams.begin(), hub->streams.end(), [](const Stream& each) { return *each.valid; });
    }

    // Leaves the hub's outputs in place, for the links to read before `tick`.
    void settle() {
        for (Sm& sm : sms)
            if (sm.first_cycle <= clock.cycle && clock.cycle <= sm.last_cycle) step(sm);
        for (; !writes.empty() && writes.begin()->first <= clock.cycle; writes.erase(writes.begin()))
            land(writes.begin()->second);
        for (Inlet* inlet : inlets) inlet->offer(clock);
        clock.settle(*hub);
        if (place.taken()) start_tile(place.get("sm"), place.get("number"));
        if (release.taken()) open_gates(sms[release.get("sm")]);
        if (write.taken()) writes.emplace(clock.cycle + latency(settings.l2_cycles), write.beat());
        if (answer.taken()) {
            *unanswered.front() = {clock.cycle, answer.get("failed") != 0};
            unanswered.pop_front();
        }
    }

    void tick() { hub->set_clock(1); }

    void finish() {
        hub->finish();
        for (Sm& sm : sms) sm.model->finish();
        std::string activity;
        for (const std::string& of_tile : activities) activity += of_tile;
        write_file(folder + "activity.beats", activity.data(), activity.size());
        write_file(folder + "status.beats", statuses.data(), statuses.size());
        write_file(folder + "records", records.data(), records.size() * sizeof(Record));
        write_file(folder + "memory", memory.bytes.data(), memory.bytes.size());
    }

  private:
    uint64_t latency(uint64_t cycles) { return cycles + clock.jitter(settings.memory_jitter_cycles); }

    void start_tile(uint64_t index, uint64_t number) {
        Sm& sm = sms[index];
        const uint64_t due = clock.cycle + 1 + settings.start_cycles;
        // An SM that has not yet come to rest keeps its clock.
        sm.first_cycle = sm.last_cycle != NEVER && clock.cycle < sm.last_cycle ? clock.cycle : due;
        sm.last_cycle = NEVER;
        sm.tile = number;
        records[number].sm = index;
        records[number].placed = clock.cycle;
        for (int n = 0; n < QUEUES; n++)
            sm.queues[n].push(due, commands[n], tiles[number].queues[n].first, tiles[number].queues[n].gate);
    }

    void open_gates(Sm& sm) {
        Record& record = records[sm.tile];
        record.released = clock.cycle + 1 + settings.release_cycles;
        const uint64_t due = std::max(record.released, record.placed + 1 + settings.start_cycles);
        for (int n = 0; n < QUEUES; n++)
            sm.queues[n].push(due, commands[n], tiles[sm.tile].queues[n].gate, tiles[sm.tile].queues[n].end);
    }

    void step(Sm& sm) {
        Record& record = records[sm.tile];
        for (Inlet& queue : sm.queues) queue.offer(clock);
        sm.port.offer(memory, clock.cycle);
        clock.settle(*sm.model);
        for (Inlet& queue : sm.queues)
            if (queue.stream.taken) record.started = std::min(record.started, clock.cycle);
        serve(sm.port, record);
        if (sm.activity.taken()) {
            activities[sm.tile] += sm.activity.beat();
            record.activity_beats++;
        }
        if (sm.status.taken()) {
            statuses.replace(sm.tile * sm.status.beat_bytes(), sm.status.beat_bytes(), sm.status.beat());
            record.done = clock.cycle;
            sm.last_cycle = clock.cycle + RESTART_CYCLES;
            done_tiles++;
            done.push(clock.cycle, "sm", record.sm);
            flag.push(clock.cycle, flags, tiles[sm.tile].first_flag, tiles[sm.tile].end_flag);
        }
        sm.model->set_clock(1);
    }

    void serve(Port& port, Record& record) {
        memory.l2_cycles = latency(settings.l2_cycles);
        memory.miss_cycles = latency(settings.miss_cycles);
        port.take_requests(memory, clock.cycle);
        if (!port.has_write()) return;
        const uint64_t address = port.write_addresses.front();
        if (!(address >> settings.nodes_shift)) {
            if (memory.holds(address)) memory.touched[address / LINE_BYTES] = true;
            return port.write_line(memory, clock.cycle);
        }
        Beat beat = line.blank();
        std::memcpy(line.bytes_of(beat, "data"), port.writes.front().data, LINE_BYTES);
        std::memcpy(line.bytes_of(beat, "strobes"), port.writes.front().strobes, LINE_BYTES / 8);
        line.set(beat, "address", address);
        line.set(beat, "counted", settings.counted);
        line.push(clock.cycle, beat);
        record.sent = clock.cycle;
        port.answer_write(NEVER, false);
        unanswered.push_back(&port.responses.back());
    }

    // A flit's bytes are not in memory before it commits.
    void land(Beat& beat) {
        const uint64_t address = write.Wire::get(beat, "address") - settings.data_start;
        const uint64_t size = write.Wire::get(beat, "size");
        require(memory.holds(address) && memory.holds(address + size - 1), "ERROR: a flit lands outside memory");
        std::memcpy(&memory.bytes[address], write.bytes_of(beat, "data"), size);
        memory.touched[address / LINE_BYTES] = true;
        commit.push(clock.cycle, "tag", write.Wire::get(beat, "tag"));
    }

    Inlet tile{*hub, "tile"}, done{*hub, "done"}, line{*hub, "line"}, flag{*hub, "flag"};
    Inlet wait{*hub, "wait"}, commit{*hub, "commit"};
    Outlet place{*hub, "place"}, release{*hub, "release"}, answer{*hub, "answer"}, write{*hub, "write"};
    const std::vector<Inlet*> inlets{&tile, &done, &line, &flag, &wait, &commit, &flit_in, &credit_in, &reply_in};

    std::deque<Sm> sms;
    Memory memory{};
    std::multimap<uint64_t, Beat> writes;
    std::deque<Port::Response*> unanswered;

    std::vector<TileBeats> tiles;
    std::vector<std::string> commands, activities;
    const std::string flags = read_file(folder + "flag.beats");
    std::string statuses;
    std::vector<Record> records;
    size_t done_tiles = 0;
};
