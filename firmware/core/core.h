/* The firmware's logic, which is the same on a Teensy and in emulation. It reaches the board only through hal.h.
 * It uses no heap and no C library, and never waits.
 *
 * The host is the computer that runs the control loop. An exchange is one request on a servo bus and its reply.
 * A round is the series of exchanges that commands and reads every servo on a bus once.
 */
#pragma once
#include "hal.h"
#include "protocol.h"

/* Room for any packet of protocol.h. */
typedef union {
    Header header;
    Identity identity;
    Configure configure;
    Access access;
    Answer answer;
    Command command;
    State state;
    uint8_t bytes[sizeof(Configure) + sizeof(uint32_t)]; /* The longest packet, with its CRC. */
} Packet;

enum { MAX_FRAME_BYTES = sizeof(Packet) + sizeof(Packet) / 254 + 3 };

/* The state of decoding one frame from the host, byte by byte. */
typedef struct {
    Packet packet;
    size_t length;
    uint8_t code; /* The length byte of the current COBS block. */
    uint8_t left; /* How many bytes of that block are still to come. */
    bool overflowed;
} Decoder;

/* The firmware's private state of one servo. Positions are in the servo's counts. */
typedef struct {
    int32_t target; /* The position that the host asked for, clamped to the limits. */
    int32_t goal;   /* The position that is sent to the servo. It moves towards the target at the speed limit. */
    uint32_t goal_us;      /* When the goal was last updated. */
    uint32_t allowance;    /* The unused part of the speed limit's last step, in millionths of a count. */
    int32_t last_position; /* A Kondo's last reported position, even if that was rejected as implausible. */
    uint32_t last_position_us;
    int32_t earlier_position; /* The position before the last one, or 0 if there is no recent one. */
    uint8_t last_temperature_c;
    bool powered;  /* True while the servo is sent goals. Only arming sets this. */
    bool freed;    /* True once a Kondo has answered the goal that makes it limp, until it is armed. */
    bool alerted;  /* True if a Dynamixel's last reply had the Alert bit, which reports a hardware error. */
    bool voltage_warning; /* True if the only error behind that Alert bit is the input voltage. */
    uint8_t stage; /* The step of turning a Dynamixel's torque on that comes next: see enum Stage. */
} Servo;

/* The state of one servo bus. */
typedef struct {
    uint8_t members[MAX_SERVOS]; /* The index in the configuration of each servo on this bus. */
    uint8_t count;               /* The number of members. */
    uint8_t slot;                /* The number of the next exchange in this round. */
    uint8_t health_member;       /* The member whose temperature or torque state this round reads. */
    uint32_t rounds;             /* How many rounds have begun. */
    uint32_t round_due_us;
    uint32_t round_started_us;
    bool in_round;
    bool round_complete; /* True while every exchange of this round has succeeded. */
    bool waiting;        /* True while an exchange is under way. */
    bool accessing;      /* True if that exchange carries the host's Access packet. */

    /* The exchange that is under way. */
    uint8_t servo;   /* The servo's index in the configuration. */
    uint8_t purpose; /* What a Dynamixel's reply will hold: see enum Purpose. */
    uint8_t request[UART_BUFFER_BYTES];
    uint8_t reply[2 * MAX_ACCESS_BYTES];
    size_t request_length;
    size_t reply_length; /* The expected length of the reply, or 0 if there will be none. */
    size_t received;     /* How many bytes have arrived, including any echo of the request. */
    bool corrupt;        /* True once the echo or the reply has turned out to be wrong. */
    uint32_t sent_us;
    uint32_t wire_us; /* How long the request and the reply take on the wire. */
} Bus;

/* The whole state of the firmware. */
typedef struct {
    Board *board;
    Identity identity;
    Configure config;
    State state;
    Servo servos[MAX_SERVOS];
    Bus buses[MAX_UARTS];
    Decoder decoder;
    Access access; /* The host's pending Access packet. The type in its header is 0 if there is none. */
    uint32_t now_us;
    uint32_t command_us;      /* When the last valid goals arrived. */
    uint32_t sequence;        /* The sequence number of the newest Command or Configure packet. */
    uint32_t estop_closed_us; /* When the e-stop was last seen closed. */
    uint32_t estop_opened_us; /* When the e-stop opened. */
    uint32_t estop_open_us;   /* When the e-stop was last seen open. */
    bool servos_starting;     /* True from when the e-stop opens until the servos have had time to power up again. */
    uint32_t ics_answered_us; /* When any Kondo last reported its position. */
    bool ics_silent;          /* True while the ICS buses must send nothing. */
    uint32_t analog_us;       /* When an analog input was last sampled. */
    uint8_t next_analog;
} Core;

/* Reset the state. `model` is 40 or 41, and `build` is the hash of the sources. */
void core_start(Core *core, Board *board, uint8_t model, uint32_t build, bool watchdog_reset);
/* Do whatever is due. Call this continuously, because the time between calls adds to every exchange. */
void core_poll(Core *core);

/* frame.c */
/* Encode the first `length` bytes of a packet as a frame, and return the frame's length. */
size_t frame_encode(const Packet *packet, size_t length, uint8_t frame[MAX_FRAME_BYTES]);
/* Take one byte from the host. If it completes a valid packet, return the packet's length, and otherwise 0. */
size_t frame_decode(Decoder *decoder, uint8_t byte);

/* host.c */
/* Read bytes from the host, and handle at most one packet. */
void host_poll(Core *core);
/* Send an Answer packet. */
void host_answer(Core *core, uint32_t sequence, enum Result result, const uint8_t *data, size_t length);

/* safety.c */
/* Carry out a Command packet, as far as the safety rules allow. */
void safety_obey(Core *core, const Command *command);
/* Check the e-stop, the host's timeout and the servos, and stop if any of them calls for it. */
void safety_poll(Core *core);
/* Move a powered servo's goal towards its target, and return it. No other goal may be sent to a servo. */
int32_t safety_step(Core *core, unsigned servo);

/* bus.c */
/* Read the reply on one bus, and send the next request once the exchange is over. */
void bus_poll(Core *core, unsigned uart);
/* Record a servo's position as fresh. */
void bus_store_position(Core *core, unsigned servo, int32_t position);

enum Verdict { REPLY_PARTIAL, REPLY_VALID, REPLY_CORRUPT };

/* A servo protocol. */
typedef struct {
    uint8_t bits_per_byte; /* On the wire, with the start, parity and stop bits. */
    uint8_t max_id;
    uint16_t low, high;     /* The range of positions that may be commanded. */
    uint16_t freeze_within; /* How far a frozen goal may be from the servo's position: 0.1 rad, in counts. */
    /* Write the request for `bus->slot` and set the expected reply length. Return false if the round is over. */
    bool (*request)(Core *core, Bus *bus);
    /* Check the first `length` bytes of the reply. If they are a complete and valid reply, store its content. */
    enum Verdict (*reply)(Core *core, Bus *bus, size_t length);
} Family;

extern const Family ics_family, dynamixel_family;
/* Return a bus's protocol, or NULL if the bus is unused or its kind is unknown. */
const Family *bus_family(const BusConfig *config);

/* dynamixel.c */
/* Return whether an Access packet is one that cannot move a servo. */
bool dynamixel_allows(const Access *access);
/* Write the request for the pending Access packet. */
void dynamixel_request_access(Core *core, Bus *bus);

static inline int32_t clamp(int32_t value, int32_t low, int32_t high)
{
    return value < low ? low : value > high ? high : value;
}
