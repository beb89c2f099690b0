// Runs nodes of Verilated SMs and hubs, and plays the links between them. Node N's files are in the folder N.
//
//   sim IDLE STALL SEED QUIET_CYCLES SETTINGS...
#include "node.h"

constexpr int DRIVER_ARGUMENTS = 5, SETTINGS = sizeof(Settings) / sizeof(uint64_t);
constexpr uint64_t DRAIN_CYCLES = 16;  // more than a beat takes to cross a hub

// A switch between all nodes, which gives each beat the number of the node that it came from.
class Links {
  public:
    Links(std::deque<Node>& nodes, const Settings& settings, Clock& clock)
        : nodes(nodes), settings(settings), clock(clock), last_flits(nodes.size() * nodes.size()) {}

    void carry_from(size_t source) {
        Node& node = nodes[source];
        if (node.flit_out.taken()) {
            // Flits overtake each other, but a barrier stays behind all that went before it on its path.
            uint64_t &last = last_flits[source * nodes.size() + node.flit_out.get("node")], due = arrival();
            last = std::max(last, due);
            carry(source, node.flit_out, &Node::flit_in, node.flit_out.get("kind") == settings.barrier_kind ? last : due);
        }
        if (node.credit_out.taken()) carry(source, node.credit_out, &Node::credit_in, arrival());
        if (node.reply_out.taken()) {
            require(!node.reply_out.get("status"), "ERROR: a receiver refused a flit");
            carry(source, node.reply_out, &Node::reply_in, arrival());
        }
    }

  private:
    uint64_t arrival() { return clock.cycle + settings.link_cycles + clock.jitter(settings.link_jitter_cycles); }

    void carry(size_t source, const Outlet& outlet, Inlet Node::*inlet, uint64_t due) {
        Beat beat = outlet.beat();
        outlet.set(beat, "node", source);
        (nodes.at(outlet.get("node")).*inlet).push(due, beat);
    }

    std::deque<Node>& nodes;
    const Settings& settings;
    Clock& clock;
    std::vector<uint64_t> last_flits;
};

int main(int argc, char** argv) {
    if (argc < DRIVER_ARGUMENTS + SETTINGS) return 2;
    const auto number = [&](int index) { return uint64_t(std::strtoull(argv[index], nullptr, 10)); };
    Clock clock{std::bernoulli_distribution(std::atof(argv[1])), std::bernoulli_distribution(std::atof(argv[2])),
                std::mt19937_64(number(3))};
    const uint64_t quiet_cycles = number(4);
    uint64_t values[SETTINGS];
    for (int n = 0; n < SETTINGS; n++) values[n] = number(DRIVER_ARGUMENTS + n);
    Settings settings;
    std::memcpy(&settings, values, sizeof settings);

    std::deque<Node> nodes;
    for (uint64_t n = 0; n < settings.nodes; n++) nodes.emplace_back(n, settings, clock, argc, argv);
    Links links(nodes, settings, clock);
    volatile uint64_t& heartbeat = map_heartbeat();
    const auto is_finished = [](const Node& node) { return node.is_finished(); };
    for (uint64_t quiet = 0; quiet <= quiet_cycles; quiet = ++clock.cycle - clock.last_handshake) {
        if (quiet > DRAIN_CYCLES && std::all_of(nodes.begin(), nodes.end(), is_finished)) break;
        heartbeat = clock.cycle;
        for (Node& node : nodes) node.settle();
        for (size_t n = 0; n < nodes.size(); n++) links.carry_from(n);
        for (Node& node : nodes) node.tick();
    }
    for (Node& node : nodes) node.finish();
    return 0;
}
