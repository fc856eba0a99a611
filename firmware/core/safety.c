/* The safety rules, through which every goal passes: arming, position and speed limits, and the stops. */
#include "core.h"

enum {
    ESTOP_DEBOUNCE_US = 1000, /* The e-stop must be open this long, so that noise cannot drop the robot. */
    MAX_STEP_US = 20000,      /* After a delay, a goal moves no further than it could in this time. */
    /* The e-stop cuts the servos' power. A Kondo that sees any traffic in its first 500 ms may start in PWM mode, so
     * ICS buses stay silent until that long after the e-stop closes, with a margin for the supply to rise. */
    ICS_POWER_UP_US = 600000,
    FREEING_US = 100000, /* They first free their servos for this long, in case the power has stayed on. */
    POWER_CUT_US = 50000, /* If no Kondo has answered for this long, their power counts as cut. */
    MILLION = 1000000,
};

static const Family *family_of(const Core *core, unsigned k)
{
    return bus_family(&core->config.buses[core->config.servos[k].uart]);
}

/* Record the cause of a stop. The first cause stays, except that the e-stop replaces any other. */
static void latch(Core *core, enum Latch cause)
{
    if (core->state.latch == LATCH_NONE || cause == LATCH_ESTOP)
        core->state.latch = (uint8_t)cause;
}

/* Make every servo limp. */
static void release(Core *core)
{
    core->state.phase = PHASE_LIMP;
    for (unsigned k = 0; k < core->config.servo_count; k++)
        core->servos[k].powered = false;
}

/* The safe stop: freeze each goal near the servo's present position. The goal must not keep following the
 * position, or a loaded joint would sink to the floor. */
static void hold(Core *core)
{
    core->state.phase = PHASE_HOLDING;
    for (unsigned k = 0; k < core->config.servo_count; k++) {
        Servo *servo = &core->servos[k];
        const ServoState *state = &core->state.servos[k];
        const Family *family = family_of(core, k);
        if (state->flags & SERVO_FRESH && core->now_us - state->measured_us < MAX_STEP_US) {
            int32_t position = clamp(state->position, family->low, family->high);
            servo->goal = clamp(servo->goal, position - family->freeze_within, position + family->freeze_within);
        }
        servo->target = servo->goal;
    }
}

/* Power every servo, with its goal at its present position so that nothing jumps. If any servo has a fault, has
 * no fresh position or is far outside its range, power none. */
static void arm(Core *core)
{
    for (unsigned k = 0; k < core->config.servo_count; k++) {
        const Family *family = family_of(core, k);
        ServoState *state = &core->state.servos[k];
        int32_t nearest = clamp(state->position, family->low, family->high);
        int32_t excess = state->position - nearest;
        bool is_starting = core->servos_starting && family == &ics_family;
        if (is_starting || state->flags != SERVO_FRESH ||
            excess > family->freeze_within || -excess > family->freeze_within) {
            state->flags |= SERVO_DROPPED;
            latch(core, LATCH_SERVO);
            release(core);
            return;
        }
        Servo *servo = &core->servos[k];
        servo->goal = nearest;
        servo->goal_us = core->now_us;
        servo->powered = true;
        servo->freed = false;
    }
    core->state.phase = PHASE_FOLLOWING;
}

void safety_obey(Core *core, const Command *command)
{
    State *state = &core->state;
    if (command->order == ORDER_LIMP && state->phase > PHASE_READY)
        release(core);
    if (command->order == ORDER_HOLD && state->phase == PHASE_FOLLOWING)
        hold(core);
    if (command->order != ORDER_FOLLOW || core->now_us - command->state_us > core->config.timeout_us)
        return;
    if (state->phase == PHASE_READY && !core->access.header.type && !hal_estop_open(core->board))
        arm(core);
    if (state->phase != PHASE_FOLLOWING)
        return;
    core->command_us = core->now_us;
    for (unsigned k = 0; k < core->config.servo_count; k++) {
        Servo *servo = &core->servos[k];
        int32_t within = clamp(command->goals[k], core->config.servos[k].low, core->config.servos[k].high);
        /* A servo that was armed past a limit may follow the host back towards the limit, but not further out. */
        servo->target = within < servo->goal ? clamp(command->goals[k], within, servo->goal)
                                             : clamp(command->goals[k], servo->goal, within);
    }
}

int32_t safety_step(Core *core, unsigned k)
{
    Servo *servo = &core->servos[k];
    uint32_t elapsed_us = core->now_us - servo->goal_us;
    servo->goal_us = core->now_us;
    /* The allowance is in millionths of a count. Its remainder carries over, so even a low limit is exact. */
    servo->allowance += core->config.servos[k].max_speed * (elapsed_us < MAX_STEP_US ? elapsed_us : MAX_STEP_US);
    int32_t max_step = (int32_t)(servo->allowance / MILLION);
    servo->allowance %= MILLION;
    servo->goal = clamp(servo->target, servo->goal - max_step, servo->goal + max_step);
    return servo->goal;
}

/* Stop if a powered servo is silent or has a fault. During a hold, free all servos if one overheats. */
static void check_servos(Core *core)
{
    for (unsigned k = 0; k < core->config.servo_count; k++) {
        Servo *servo = &core->servos[k];
        ServoState *state = &core->state.servos[k];
        if (core->now_us - state->measured_us > core->config.timeout_us)
            state->flags &= (uint8_t)~SERVO_FRESH;
        if (!servo->powered)
            continue;
        if (state->flags != SERVO_FRESH) {
            /* The servo may have lost power, and a goal would then make it jump when the power returns. */
            servo->powered = false;
            state->flags |= SERVO_DROPPED;
            latch(core, LATCH_SERVO);
            if (core->state.phase == PHASE_FOLLOWING)
                hold(core);
        } else if (core->state.phase == PHASE_HOLDING &&
                   state->temperature_c > core->config.servos[k].max_temperature_c) {
            release(core);
        }
    }
}

/* Return whether a Kondo may still hold: it has not confirmed that it is limp, and others show that the power is on. */
static bool a_kondo_may_hold(const Core *core)
{
    if (core->now_us - core->ics_answered_us >= POWER_CUT_US)
        return false;
    for (unsigned k = 0; k < core->config.servo_count; k++)
        if (family_of(core, k) == &ics_family && !core->servos[k].freed)
            return true;
    return false;
}

/* Track the time in which the servos are without power or powering up, and in which ICS buses must be silent. */
static void track_power(Core *core, bool estop_open)
{
    if (estop_open) {
        if (!core->servos_starting)
            core->estop_opened_us = core->now_us;
        core->servos_starting = true;
        core->estop_open_us = core->now_us;
    } else if (core->now_us - core->estop_open_us >= ICS_POWER_UP_US) {
        core->servos_starting = false;
    }
    if (!core->servos_starting)
        core->ics_silent = false;
    else if (!core->ics_silent && core->now_us - core->estop_opened_us >= FREEING_US)
        core->ics_silent = !a_kondo_may_hold(core);
}

void safety_poll(Core *core)
{
    if (!hal_estop_open(core->board))
        core->estop_closed_us = core->now_us;
    bool open = core->now_us - core->estop_closed_us >= ESTOP_DEBOUNCE_US;
    track_power(core, open);
    if (open)
        core->state.estop_opened = true;
    if (core->state.phase == PHASE_UNCONFIGURED)
        return;
    if (open) {
        latch(core, LATCH_ESTOP);
        release(core);
    }
    /* Stop two cycles early, so that every servo has its frozen goal by the end of the timeout. */
    uint32_t max_silence_us = core->config.timeout_us - 2 * core->config.cycle_us;
    if (core->state.phase == PHASE_FOLLOWING && core->now_us - core->command_us >= max_silence_us) {
        latch(core, LATCH_HOST_SILENT);
        hold(core);
    }
    check_servos(core);
}
