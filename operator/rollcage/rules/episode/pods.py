"""Which pod is an episode's, by its stored status. Everything that must know asks here."""

from rollcage.views.pods import Pod
from rollcage.views.resources import Episode


def is_in_use(episode: Episode, pod: Pod) -> bool:
    """Until one pod's UID is stored, this holds for each pod that has the right number."""
    return (
        not episode.is_finished
        and not episode.has_stored_submission
        and episode.pod_uid in (None, pod.uid)
        and pod.number == episode.pod_number
        and pod.is_owned_by(episode)
    )


def may_release(episode: Episode, pod: Pod) -> bool:
    """A pod may go once the stored status has no more use for it. An older status only keeps it."""
    is_too_new = pod.number > episode.pod_number and not episode.is_finished
    return not is_too_new and not is_in_use(episode, pod)
