import * as fc from 'fast-check'
import { Packr } from 'msgpackr'
import * as v from 'valibot'
import { expect, test } from 'vitest'
import { decodeMessagePack, encodeMessagePack } from '#protocol'

test('plain data has the same encoding as with msgpackr, which wrote format 1', async () => {
  const packr = new Packr({ useRecords: false, variableMapSize: true, structuredClone: false })
  const text = fc.string({ unit: 'binary', maxLength: 140, size: 'max' }).filter((key) => key !== '__proto__')
  const { data } = fc.letrec((tie) => ({
    data: fc.oneof(
      { maxDepth: 1 },
      fc.constantFrom(null, undefined, true, false, 1.8e12, 2 ** 32 - 1, 0.5, '\ufeffa'),
      fc.integer(),
      text,
      fc.uint8Array({ maxLength: 300, size: 'max' }),
      fc.array(tie('data'), { maxLength: 20, size: 'max' }),
      fc.dictionary(text, tie('data'), { maxKeys: 20, size: 'max', noNullPrototype: true }),
    ),
  }))
  const property = fc.property(data, (value) => {
    const bytes = encodeMessagePack(value)
    expect(bytes.toHex()).toBe(packr.pack(value).toHex())
    expect(decodeMessagePack(v.unknown(), bytes)).toStrictEqual(value)
  })
  await fc.assert(property, { seed: 1, numRuns: 200, endOnFailure: true })
})

test('short strings are encoded as by TextEncoder, and any bytes are decoded as by TextDecoder', async () => {
  const text = fc.string({
    unit: fc.constantFrom(...'a\x7f\x80\u07ff\u0800\ud7ff\ue000\ufeff\uffff😀'),
    maxLength: 7,
  })
  const bytes = fc.array(
    fc.constantFrom(0x41, 0x80, 0x9f, 0xa0, 0xbf, 0xc1, 0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0),
    { maxLength: 5 },
  )
  const withHeader = (content) => Uint8Array.of(0xa0 | content.length, ...content)
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true })
  const property = fc.property(text, bytes, (text, bytes) => {
    expect(encodeMessagePack(text)).toEqual(withHeader(new TextEncoder().encode(text)))
    expect(decodeMessagePack(v.string(), encodeMessagePack(text))).toBe(text)
    expect(decodeMessagePack(v.string(), withHeader(bytes))).toBe(decoder.decode(Uint8Array.from(bytes)))
  })
  await fc.assert(property, { seed: 1, numRuns: 2000 })
})

test('the last character of a long string with surrogate pairs is encoded', () => {
  const text = `${'𐀀'.repeat(125)}${'\0'.repeat(7)}Ѐ`
  expect(decodeMessagePack(v.string(), encodeMessagePack(text))).toBe(text)
})

test('a value that is not plain data is not encoded', () => {
  expect(() => encodeMessagePack({ members: new Set([1]) })).toThrow('[object Set]')
})
