import { html, nothing } from 'lit'
import type { RoomItem } from '../room/items.ts'
import type { PauseReason } from '../room/peer.ts'
import type { RoomSession } from '../room/room-session.ts'
import { renderCallout, renderHint } from './controls.ts'
import { renderTask } from './feedback.ts'
import { formatPercent } from './format.ts'

const PAUSE_TEXTS: Record<PauseReason, { label: string; message: string; action: string }> = {
  cancelled: { label: 'Cancelled', message: 'Cancelled. What has arrived is kept.', action: 'Resume' },
  unpersisted: {
    label: 'Unpersisted',
    message: 'The publisher freed the space that this took here.',
    action: 'Fetch again',
  },
  cleared: { label: 'Cleared', message: 'Cleared from this browser.', action: 'Fetch again' },
}

/** One word or a percentage for the newest version of `item` in this tab. */
export function formatDownloadState(
  { peers: { self } }: RoomSession,
  { latest, readable }: RoomItem,
): string {
  const state = self.getState(latest.id) ?? 'started'
  const download = self.downloads.get(latest.id)
  if (readable?.id === latest.id || state === 'complete') return 'Complete'
  if (state !== 'started') return PAUSE_TEXTS[state].label
  return download?.state === 'failed' ? 'Failed' : formatPercent(download?.meter.fraction ?? 0)
}

/** The progress of this tab's download, or why it has stopped. Nothing once the newest version is readable. */
export function renderDownloadStatus(session: RoomSession, item: RoomItem): unknown {
  const { latest, readable } = item
  const { self, executors } = session.peers
  const state = self.getState(latest.id) ?? 'started'
  const download = self.downloads.get(latest.id)
  const renderStopped = (message: string, action: string) =>
    renderCallout(
      'pause',
      message,
      html`<button @click=${() => session.resumeDownload(item)}>${action}</button>`,
    )

  if (readable?.id === latest.id || state === 'complete') {
    if (!executors.some((executor) => executor.getState(latest.id) === 'unpersisted')) return nothing
    return renderStopped(
      'Unpersisted: the executors dropped their copies, and the publisher kept its own.',
      'Fetch again',
    )
  }
  const olderVersionHint =
    readable && renderHint('Until the new version is complete, Save and the preview give the previous one.')
  if (state !== 'started')
    return [renderStopped(PAUSE_TEXTS[state].message, PAUSE_TEXTS[state].action), olderVersionHint]
  if (download?.state === 'failed')
    return [renderStopped(download.errorMessage, 'Try again'), olderVersionHint]
  if (!download || self.isPublisher(latest)) return nothing
  return [renderTask(download, () => self.pauseDownload(latest.id, 'cancelled')), olderVersionHint]
}
