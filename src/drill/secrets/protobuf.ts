import { isUtf8 } from 'node:buffer'
import { ID } from '../plan.js'

const ID_BYTES = 36
const WIRE_TYPE = { varint: 0, lengthDelimited: 2 }
/** The length of a fixed-size field, by wire type. */
const FIXED_BYTES: Readonly<Record<number, number>> = { 1: 8, 5: 4 }
/** Protobuf's own libraries read no deeper. */
const MAX_DEPTH = 100

/** Finds the strings in a protobuf message that is given in hex. A service logs the strings, and not the hex. */
export function textsInMessage(hex: string): string[] {
  const message = Buffer.from(hex.replaceAll(ID, '00'.repeat(ID_BYTES)), 'hex')
  return [...delimitedFields(message, MAX_DEPTH)]
    .filter((field) => isUtf8(field))
    .flatMap((field) => field.toString().split(/\0+/))
}

/** Without the schema, a string cannot be told from a nested message, so each field is read as both. */
function* delimitedFields(message: Buffer, depth: number): Generator<Buffer> {
  let offset = 0
  function readVarint(): number {
    let value = 0
    for (let weight = 1, more = true; more; weight *= 128) {
      const byte = message[offset++] ?? 0
      value += (byte % 128) * weight
      more = byte >= 128
    }
    return value
  }
  while (depth > 0 && offset < message.length) {
    const wireType = readVarint() % 8
    if (wireType === WIRE_TYPE.varint) readVarint()
    else if (wireType === WIRE_TYPE.lengthDelimited) {
      const length = readVarint()
      if (!(offset + length <= message.length)) return
      const field = message.subarray(offset, offset + length)
      offset += length
      yield field
      yield* delimitedFields(field, depth - 1)
    } else offset += FIXED_BYTES[wireType] ?? Infinity
  }
}
