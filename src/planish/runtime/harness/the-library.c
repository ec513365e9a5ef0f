/* What Python calls when the model is loaded as a shared library. */
#include "the-call.h"

void planish_open_call(struct call *call)
{
    bind_ports(call);
    MODEL(reset)(call->arena);
}

void planish_make_call(const struct call *call)
{
    convert_inputs(call);
    MODEL(run)(call->arena);
    convert_outputs(call);
}
