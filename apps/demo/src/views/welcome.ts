import { html, nothing, type TemplateResult } from 'lit'
import { EXECUTOR_BATCH_SIZE } from '../experiments/experiment-controller.ts'
import type { RoomSession } from '../room/room-session.ts'
import { openDialog } from './controls.ts'
import { startSample } from './experiments.ts'
import { formatRate } from './format.ts'
import { renderIcon } from './icons.ts'

/** What a driver sees in a room with no items. */
export function renderFirstSteps(session: RoomSession): TemplateResult {
  const { experiments, feedback, poller, peers } = session
  const isAlone = poller.tabCount < 2 && peers.executors.length === 0
  const isBusy = feedback.tasks.size > 0 || experiments.race?.isRunning === true
  return html`
    <div class="pitch">
      <h2 id="panel-title">Upload it once.<br /><em>Every tab gets it.</em></h2>
      <p>
        Tabcast is Spark’s TorrentBroadcast for browsers. It cuts a value, file or folder into pieces, and each tab
        checks them and passes them on.
      </p>
      <ol class="steps">
        <li class=${isAlone ? '' : 'done'}>
          <button class=${isAlone ? 'primary' : ''} aria-disabled=${!experiments.canAddExecutors} @click=${() => feedback.reportFailure(experiments.addExecutors())}>
            Add ${EXECUTOR_BATCH_SIZE} executors
          </button>
          <span>Real peers inside this page. Or <a href="./" target="_blank" rel="opener">open a new tab</a>.</span>
        </li>
        <li>
          <button class=${isAlone ? '' : 'primary'} aria-disabled=${isBusy} @click=${() => startSample(session, 'publishCities')}>Broadcast a sample</button>
          <span>A table of cities. Upload limit: ${formatRate(experiments.settings.uploadBytesPerSecond)}, so you can watch.</span>
        </li>
      </ol>
      ${renderInviteHint(isAlone)}
    </div>
  `
}

/** What an invited user sees in a room with no items. */
export function renderWaitingRoom({ poller }: RoomSession): TemplateResult {
  return html`
    <section class="card pitch waiting-room" aria-labelledby="waiting-title">
      <h2 id="waiting-title">You’re in.<br /><em>Nothing to fetch yet.</em></h2>
      <p>Keep this tab open. Whatever is shared in this room arrives by itself, and this tab helps to pass it on.</p>
      ${poller.tabCount === 1 ? html`<p>No other tab is here. Ask whoever sent you the link to open theirs.</p>` : nothing}
    </section>
  `
}

export function renderInviteHint(isAlone: boolean): TemplateResult {
  return html`
    <p class="invite-hint">
      ${renderIcon('invite')}
      <span>
        ${isAlone ? 'This tab is alone in its room.' : 'Other tabs are in this room.'} To bring in another browser or device,
        <button class="link" @click=${() => openDialog('invite')}>send it the link</button>.
      </span>
    </p>
  `
}
