/* Loans, by which a receiver's NIC reads a rendezvous. native/loan.c says what they are. */
#pragma once
#include "transfer/transfer.h"

struct grant_draft;

/* ---- The sender */

static inline bool send_is_lent(const xfer_request *send)
{
    return send->send.exposing_method == method_names[METHOD_NATIVE];
}

/* The native method's `can_expose`. */
bool loan_is_possible(const xfer_request *send);
/* Writes the grant that goes with the rendezvous, and returns its length. With 0, the receiver must ask. */
size_t loan_offer(const xfer_request *send, void *to, size_t room);
/* The receiver has asked. */
void loan_give(const xfer_request *send, struct grant_draft *draft);
/* The receiver has said that it reads no more. */
void loan_end(const xfer_request *send);
/* The send has failed, and the receiver has been told. It ends once the loan is back, or has been taken. */
void loan_recall(xfer_request *send);
void loan_returned(xfer_peer *peer, uint64_t id);
/* Ends the recalls at once. */
void loans_take_back(xfer_peer *peer);

/* ---- The receiver */

/* Keeps the grant that came with a rendezvous, until its receive or loan_drop. False if it is malformed. */
bool loan_accept(xfer_peer *peer, uint64_t id, const void *grant, size_t length);
void loan_drop(xfer_peer *peer, uint64_t id);
/* After transfer_set_rendezvous. Gives the transfer its regions, unless copying is better. */
void loan_borrow(xfer_request *receive);
/* Before transfer_finish. */
void loan_return(xfer_request *receive);

static inline bool receive_has_borrowed(const xfer_request *receive)
{
    return receive->transfer.region_count;
}
