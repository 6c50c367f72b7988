// A named import of `metrics` would fail to load on a version that lacks it, before the adapter could say why.
import * as api from '@opentelemetry/api'
import { unsupportedLibrary } from '../common/libraries.js'
import type { Component } from '../lifecycle/component.js'
import { type Reading, stopGauges } from '../lifecycle/gauges.js'
import { checkMetricsOptions, type MetricsOptions, storeGauges } from '../store/status/gauges.js'

export type { MetricsOptions }

/**
 * Stands for a figure that is no longer known, since the SDK repeats a gauge's last value until it gets another. No
 * real figure is negative, and JSON cannot hold NaN.
 */
const UNKNOWN = -1

/**
 * Reports work in flight, and the figures of the stop, as OpenTelemetry gauges. The figures of the stop exist only once
 * the close phase has ended, so shut the provider down in `life.onExit`.
 *
 * @param provider Defaults to the global meter provider at the time of `life.start()`.
 * @example
 * life.onExit('telemetry', () => sdk.shutdown())
 * life.add(otelMetrics())
 */
export function otelMetrics(provider?: api.MeterProvider, options: MetricsOptions = {}): Component {
  checkMetricsOptions('otelMetrics', provider, options)
  if (!provider && !api.metrics) {
    throw unsupportedLibrary('otelMetrics', '@opentelemetry/api', '1.3 or later', 'it has no metrics')
  }
  return {
    name: 'opentelemetry',
    // The meter is taken in `start` and not in `attach`, because a meter taken before the SDK starts never records.
    // See https://github.com/open-telemetry/opentelemetry-js/issues/3622
    start(context) {
      const meter = (provider ?? api.metrics.getMeterProvider()).getMeter('lameduck')
      for (const { name, help, seconds, read } of [...stopGauges(context), ...storeGauges(context, options)]) {
        let last: Reading[] = []
        meter
          .createObservableGauge(name, { description: help, unit: seconds ? 's' : '' })
          .addCallback(async (result) => {
            last = (await read()) ?? last.map(({ labels }) => ({ value: UNKNOWN, labels }))
            for (const { value, labels } of last) result.observe(value, labels)
          })
      }
    },
  }
}
