/* Kondo's ICS 3.5 and 3.6. A round sends each servo its goal, to which the servo replies with its position, and
 * asks one servo for its temperature. Replies have no checksum, so a value is accepted only if another agrees.
 */
#include "core.h"

/* Two commands, the parameter for the temperature, the goal that makes a servo limp, and the range of goals. */
enum { POSITION = 0x80, READ = 0xA0, TEMPERATURE = 4, FREE = 0, LOW = 3500, HIGH = 11500 };
enum {
    OVERTRAVEL = 500,       /* How many counts a limp servo can be moved past its range. */
    JITTER = 30,            /* The noise of a position: one degree, in counts. */
    MAX_COUNTS_PER_MS = 30,      /* The highest plausible speed: 1000 degrees a second, in counts a millisecond. */
    LONGEST_GAP_US = 50000, /* A position older than this cannot confirm a new one. */
};

static void ask_temperature(Bus *bus, uint8_t id)
{
    bus->request[0] = READ | id;
    bus->request[1] = TEMPERATURE;
    bus->request_length = 2;
}

static bool request(Core *core, Bus *bus)
{
    if (core->ics_silent)
        bus->round_complete = false;
    if (core->ics_silent || bus->slot > bus->count)
        return false;
    bus->servo = bus->members[bus->slot < bus->count ? bus->slot : bus->health_member];
    unsigned k = bus->servo;
    uint8_t id = core->config.servos[k].id;
    bool powered = core->servos[k].powered;
    bus->reply_length = 3;
    /* During a hold, a servo that has dropped out may still carry weight, so it is neither moved nor freed. */
    if (bus->slot == bus->count || (!powered && core->state.phase == PHASE_HOLDING)) {
        ask_temperature(bus, id);
        return true;
    }
    int32_t goal = powered ? safety_step(core, k) : FREE;
    bus->request[0] = POSITION | id;
    bus->request[1] = (uint8_t)(goal >> 7);
    bus->request[2] = goal & 0x7F;
    bus->request_length = 3;
    return true;
}

/* Convert a temperature count by interpolating between the manual's points. A smaller count is hotter. */
static uint8_t celsius(int count)
{
    static const uint8_t counts[] = {0, 30, 47, 60, 75, 87, 127};
    static const uint8_t degrees[] = {118, 100, 90, 80, 70, 60, 27};
    unsigned k = 1;
    while (count > counts[k])
        k++;
    return (uint8_t)(degrees[k] + (degrees[k - 1] - degrees[k]) * (counts[k] - count) / (counts[k] - counts[k - 1]));
}

/* Return whether a servo could have moved from `earlier` to `position` in `gap_us`. */
static bool is_plausible(int32_t position, int32_t earlier, uint32_t gap_us)
{
    if (gap_us > LONGEST_GAP_US)
        return false;
    int32_t reach = JITTER + (int32_t)gap_us * MAX_COUNTS_PER_MS / 1000;
    return position - earlier <= reach && earlier - position <= reach;
}

/* Return the middle one of three values. */
static int32_t median(int32_t a, int32_t b, int32_t c)
{
    return a < b ? clamp(c, a, b) : clamp(c, b, a);
}

static enum Verdict reply(Core *core, Bus *bus, size_t length)
{
    (void)length;
    const uint8_t *in = bus->reply;
    uint8_t header = bus->request[0];
    Servo *servo = &core->servos[bus->servo];
    ServoState *state = &core->state.servos[bus->servo];
    /* A reply repeats the request's first byte without its top bit. Only id 0 at 115200 baud keeps that bit. */
    bool keeps_top_bit = header == POSITION && core->config.buses[core->config.servos[bus->servo].uart].baud == 115200;
    if (in[0] != (keeps_top_bit ? header : header & 0x7F) || (in[1] | in[2]) & 0x80)
        return REPLY_CORRUPT;

    if (bus->request_length == 2) {
        if (in[1] != TEMPERATURE)
            return REPLY_CORRUPT;
        uint8_t now_c = celsius(in[2]);
        /* Take the median of this reading, the last reading and the accepted value, which ignores one bad reading. */
        state->temperature_c = (uint8_t)median(now_c, servo->last_temperature_c, state->temperature_c);
        servo->last_temperature_c = now_c;
        return REPLY_VALID;
    }

    int32_t position = in[1] << 7 | in[2];
    if (position < LOW - OVERTRAVEL || position > HIGH + OVERTRAVEL)
        return REPLY_CORRUPT;
    core->ics_answered_us = core->now_us;
    servo->freed = !servo->powered && (bus->request[1] << 7 | bus->request[2]) == FREE;
    if (is_plausible(position, servo->last_position, core->now_us - servo->last_position_us) ||
        is_plausible(position, state->position, core->now_us - state->measured_us)) {
        /* A flipped low bit is plausible, and arming would start the goal there. So a limp servo reports the median
         * of its last three positions. A powered servo reports each one at once, because a controller needs that. */
        if (servo->powered)
            bus_store_position(core, bus->servo, position);
        else if (servo->earlier_position)
            bus_store_position(core, bus->servo, median(position, servo->last_position, servo->earlier_position));
    } else if (servo->last_position) {
        core->state.lost++;
        core->state.corrupt++;
    }
    servo->earlier_position = core->now_us - servo->last_position_us > LONGEST_GAP_US ? 0 : servo->last_position;
    servo->last_position = position;
    servo->last_position_us = core->now_us;
    return REPLY_VALID;
}

const Family ics_family = {
    .bits_per_byte = 11, .max_id = 31, .low = LOW, .high = HIGH, .freeze_within = 169,
    .request = request, .reply = reply,
};
