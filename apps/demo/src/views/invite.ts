import { html, LitElement, nothing, type TemplateResult } from 'lit'
import { save } from 'tabcast/sw'
import { encode } from 'uqr'
import type { DemoApp } from '../app.ts'
import { getTrackerUrl } from '../browser/room-address.ts'
import { createInvite, type Invite } from '../room/invite.ts'
import { closeDialogs, renderCallout, renderHint, renderSelect } from './controls.ts'

const RESTRICTION_MESSAGES = {
  loopback: html`The server listens on this machine only, so other devices cannot join. To let them, start it with
    <code>npm start -- --lan</code>.`,
  'no-network': html`This machine has no network address, so other devices cannot join. Connect it, then reload.`,
}

/** The dialogs for the invite link and, in a driver's tab, for exporting the driver key. */
export function renderLinkDialogs(app: DemoApp): TemplateResult {
  const { name, room } = app.session
  return html`
    <dialog id="invite" aria-labelledby="invite-title">
      <h2 id="invite-title">Invite to <bdi>${name}</bdi></h2>
      ${renderHint('Whoever has this link can receive everything in the room, but cannot publish.')}
      <invite-link .invite=${createInvite(getTrackerUrl(), room.executorKey, app.serverAddresses)}></invite-link>
    </dialog>
    ${room.driverKey ? renderDriverKeyDialog(app, room.driverKey) : nothing}
  `
}

/** The key is saved to a file and never shown, since a teacher's screen is often projected. */
function renderDriverKeyDialog({ session: { name }, feedback }: DemoApp, driverKey: string): TemplateResult {
  const saveKey = () => {
    const stream = new Blob([`${getTrackerUrl()}#${driverKey}\n`]).stream()
    feedback.startUniqueTask('Saving the key', (options) =>
      save(stream, { ...options, name: `Key of ${name}.txt` }),
    )
    closeDialogs()
  }
  return html`
    <dialog id="driver-key" aria-labelledby="driver-key-title">
      <h2 id="driver-key-title">Export the key of <bdi>${name}</bdi></h2>
      <p>Only this browser can share in this room, and browsers sometimes erase what they store. The file holds a link that gives any browser that right.</p>
      ${renderCallout('warning', 'Keep it to yourself. Whoever has it can replace or destroy everything in the room.')}
      <div class="actions">
        <button @click=${closeDialogs}>Cancel</button>
        <button class="primary" @click=${saveKey}>Save key file</button>
      </div>
    </dialog>
  `
}

class InviteLink extends LitElement {
  static override properties = {
    invite: { hasChanged: (invite: Invite, previous?: Invite) => invite.links[0] !== previous?.links[0] },
    linkIndex: { state: true },
    copiedLink: { state: true },
  }
  declare invite: Invite
  declare linkIndex: number | undefined
  declare copiedLink: string | undefined

  protected override createRenderRoot(): HTMLElement {
    return this
  }

  protected override render(): TemplateResult {
    const { links, restriction } = this.invite
    const link = links[this.linkIndex ?? 0] ?? ''
    const hosts = links.map((link, index): [number, string] => [index, new URL(link).host])
    const selectLink = (index: number) => {
      this.linkIndex = index
    }
    return html`
      ${restriction ? renderCallout('warning', RESTRICTION_MESSAGES[restriction]) : renderQrCode(link)}
      ${links.length > 1 ? renderSelect('Address on the network that the others use', hosts, this.linkIndex ?? 0, selectLink) : nothing}
      <input readonly aria-label="Invite link" .value=${link} />
      <div class="actions">
        <button @click=${closeDialogs}>Done</button>
        <button class="primary" autofocus aria-live="polite" @click=${() => this.#copyLink(link)}>${this.copiedLink === link ? 'Copied' : 'Copy link'}</button>
      </div>
    `
  }

  #copyLink(link: string): void {
    this.querySelector('input')?.select()
    // `navigator.clipboard` is missing on plain HTTP, which is how a classroom opens this page.
    if (document.execCommand('copy')) this.copiedLink = link
    this.querySelector<HTMLElement>('.primary')?.focus()
  }
}

customElements.define('invite-link', InviteLink)

function renderQrCode(text: string): TemplateResult {
  const { data, size } = encode(text, { border: 4 })
  const path = data.flatMap((row, y) => row.map((isDark, x) => (isDark ? `M${x} ${y}h1v1h-1z` : ''))).join('')
  return html`
    <svg class="qr" role="img" aria-label="QR code of the invite link" viewBox="0 0 ${size} ${size}"><path d=${path} /></svg>
  `
}
