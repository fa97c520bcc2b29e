import { html, nothing, type TemplateResult } from 'lit'
import { repeat } from 'lit/directives/repeat.js'
import type { RoomItem } from '../room/items.ts'
import type { RoomSession } from '../room/room-session.ts'
import type { RosterMember } from '../room/roster.ts'
import { formatCount, formatPercent } from './format.ts'
import { renderIcon } from './icons.ts'

const MAX_NAMED_PEOPLE = 3
const MAX_NAMED_ITEMS = 2

interface PersonProgress {
  readonly member: RosterMember
  readonly isPresent: boolean
  readonly missingItems: RoomItem[]
}

/** One line that says whether everyone has every item, which expands to a row for each person. */
export function renderRoomSummary(session: RoomSession): unknown {
  const { poller, mesh, feedback } = session
  const { roster } = poller
  const items = session.items.filter(({ isSample }) => !isSample)
  if (items.length === 0) return nothing
  const people = roster.people.map((member) => ({
    member,
    isPresent: roster.isPresent(member),
    missingItems: items.filter(({ latest }) => member.fractions[latest.id] !== 1),
  }))
  const isOnline = mesh.state === 'online'
  const isDone =
    isOnline && people.length > 0 && people.every(({ missingItems }) => missingItems.length === 0)
  const removePerson = (member: RosterMember) => {
    roster.removeDeparted(member)
    poller.savePeople()
    feedback.onChange()
  }
  const renderPerson = (person: PersonProgress) => html`
    <li>
      <bdi>${formatPerson(person)}</bdi>
      <span>${person.missingItems.length === 0 ? 'Has everything' : `Lacks ${formatMissingItems(person, Infinity)}`}</span>
      ${person.isPresent ? nothing : html`<button class="quiet" aria-label="Remove ${person.member.label}" @click=${() => removePerson(person.member)}>Remove</button>`}
    </li>
  `
  return html`
    <details class="room-summary ${isDone ? 'done' : ''}">
      <summary>
        ${renderIcon(isDone ? 'check' : 'clock')}
        <span role="status">${isOnline ? renderSummaryLine(people, items) : 'Who has what is not known until the server is back.'}</span>
        ${renderIcon('chevron')}
      </summary>
      <ul aria-label="People">${repeat(people, ({ member }) => member.storeId, renderPerson)}</ul>
      <p>Tabs of this browser do not count. Those who left stay listed until you remove them.</p>
    </details>
  `
}

function renderSummaryLine(people: PersonProgress[], items: RoomItem[]): TemplateResult {
  if (people.length === 0)
    return html`<strong>Nobody else has joined yet.</strong> Press Invite, and keep this page open.`
  const incomplete = people.filter(({ missingItems }) => missingItems.length > 0)
  const peopleCount = formatCount(people.length, 'person', 'people')
  if (incomplete.length === 0) {
    return html`<strong>Everyone has everything.</strong> ${peopleCount}, ${formatCount(items.length, 'item')}. You can close this page.`
  }
  const completeCount = people.length - incomplete.length
  const named = incomplete
    .slice(0, MAX_NAMED_PEOPLE)
    .map(
      (person) =>
        html` <bdi>${formatPerson(person)}</bdi> lacks <bdi>${formatMissingItems(person, MAX_NAMED_ITEMS, false)}</bdi>.`,
    )
  const unnamedCount = incomplete.length - named.length
  return html`
    <strong>${completeCount} of ${peopleCount} ${completeCount === 1 ? 'has' : 'have'} everything.</strong>${named}
    ${unnamedCount > 0 ? `And ${unnamedCount} more.` : nothing}
  `
}

function formatPerson({ member, isPresent }: PersonProgress): string {
  return `${member.label || 'Unnamed tab'}${isPresent ? '' : ' (left)'}`
}

/** The summary line omits percentages, since a screen reader announces each change to it. */
function formatMissingItems(
  { member, missingItems }: PersonProgress,
  maxNamed: number,
  withPercent = true,
): string {
  if (missingItems.length > maxNamed) return formatCount(missingItems.length, 'item')
  const formatItem = ({ title, latest }: RoomItem) =>
    withPercent && member.fractions[latest.id]
      ? `${title} (has ${formatPercent(member.fractions[latest.id] ?? 0)})`
      : title
  return new Intl.ListFormat('en').format(missingItems.map(formatItem))
}
