/**
 * Each fault replaces methods of a link. It runs in the faulty tab, where it calls `recordFault` for each violation
 * and can use the global `batchCodec`.
 */
export const FAULTS = {
  'corrupt pieces': (link, recordFault) => ({
    send(payload) {
      recordFault()
      return link.send({ ...payload, bytes: payload.bytes.with(0, payload.bytes[0] ^ 1) })
    },
  }),

  'oversized pieces': (link, recordFault) => ({
    send(payload) {
      recordFault()
      const entries = [{ piece: payload.piece, bytes: new Uint8Array(2 ** 21), deflated: false }]
      return link.send({ ...payload, bytes: batchCodec.encodeBatch({ entries, have: [] }) })
    },
  }),

  'decompression bombs': (link, recordFault) => ({
    async send(payload) {
      globalThis.bomb ??= new Response(
        new Blob([new Uint8Array(2 ** 22)]).stream().pipeThrough(new CompressionStream('deflate-raw')),
      ).bytes()
      recordFault()
      const entries = [{ piece: payload.piece, bytes: await bomb, deflated: true }]
      return link.send({ ...payload, bytes: batchCodec.encodeBatch({ entries, have: [] }) })
    },
  }),

  'malformed batches': (link, recordFault) => ({
    send(payload) {
      recordFault()
      return link.send({ ...payload, bytes: payload.bytes.subarray(0, -1) })
    },
  }),

  'unrequested pieces': (link, recordFault) => ({
    sendMessage(id, message) {
      link.sendMessage(id, message)
      if (message.type !== 'handshake') return
      recordFault()
      for (let piece = 0; piece < 100; piece++) {
        const bytes = batchCodec.encodeBatch({
          entries: [{ piece, bytes: randomBytes(2000), deflated: false }],
          have: [],
        })
        link.send({ id: piece % 10 ? id : 'unknown_____', piece, bytes })
      }
    },
  }),

  'a false full bitfield': (link, recordFault) => ({
    sendMessage(id, message) {
      if (message.type !== 'handshake') return link.sendMessage(id, message)
      recordFault()
      link.sendMessage(id, { ...message, bitfield: message.bitfield.map(() => 255) })
    },
    send: async () => true,
  }),

  'downloading pushed pieces and announcing none': (link, recordFault) => ({
    sendMessage(id, message) {
      if (message.type === 'have') recordFault()
      else if (message.type !== 'handshake') link.sendMessage(id, message)
      else link.sendMessage(id, { ...message, bitfield: message.bitfield.map(() => 0) })
    },
    send: async () => true,
  }),

  'request floods': (link, recordFault) => ({
    sendMessage(id, message) {
      link.sendMessage(id, message)
      if (message.type !== 'handshake') return
      const pieces = [...Array(8 * message.bitfield.length - 8).keys()]
      setInterval(() => {
        recordFault()
        for (let count = 0; count < 20; count++) link.sendMessage(id, { type: 'request', pieces })
      }, 50)
    },
  }),

  'malformed messages': (link, recordFault) => ({
    sendMessage(id, message) {
      if (message.type !== 'have') return link.sendMessage(id, message)
      recordFault()
      const lists = [[2 ** 18 - 1], [-1], [0.5], 'all', null]
      const pieces = lists[faultCount % lists.length]
      // The encoder itself throws for a `have` without a list.
      link.sendMessage(id, { type: Array.isArray(pieces) ? 'have' : 'request', pieces })
    },
  }),

  'malformed frames': (_link, recordFault) => {
    globalThis.nativeSend ??= RTCDataChannel.prototype.send
    RTCDataChannel.prototype.send = function (frame) {
      if (frame.length < 1000) return nativeSend.call(this, frame)
      recordFault()
      nativeSend.call(this, frame.with(faultCount % 26, 255).subarray(0, faultCount % 2 ? 20 : undefined))
    }
    return {}
  },
}

/** Returns the source of a `wrapLink` with `fault`. The global `faultCount` counts its violations. */
export const createFaultWrapper = (fault) => `(link) => ({
  peer: link.peer,
  sendMessage: (id, message) => link.sendMessage(id, message),
  send: (payload) => link.send(payload),
  close: () => link.close(),
  ...(${fault})(link, () => { globalThis.faultCount = (globalThis.faultCount ?? 0) + 1 }),
})`
