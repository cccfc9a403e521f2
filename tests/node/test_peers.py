"""The associations that Densa opens."""

import time

from pynetdicom import build_context
from pynetdicom.dimse_primitives import C_ECHO
from pynetdicom.sop_class import Verification

from densa.settings import Peer, Settings
from densa_node.remote.peers import associated


def test_an_answer_is_kept_although_the_reactor_missed_its_pause(pacs):
    peer, request = Peer(address=pacs.address), C_ECHO()
    request.MessageID, request.AffectedSOPClassUID = 7, Verification
    with associated(peer, Settings(send_seconds=5), [build_context(Verification)]) as association:
        association.dimse.send_msg(request, association.accepted_contexts[0].context_id)
        time.sleep(0.3)
        _, answer = association.dimse.get_msg(block=True)
        assert (answer.MessageIDBeingRespondedTo, answer.Status) == (7, 0)
