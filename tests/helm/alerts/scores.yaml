- name: a mean falls from 0.9 to 0.5 on two replicas, while another release's holds
  at: 7h
  series:
    spanscore_score_count{name="q", pod="a", sample="sampled"}: 0+10x84
    spanscore_score_positive_total{name="q", pod="a", sample="sampled"}: 0+9x72 653+5x11
    spanscore_score_negative_total{name="q", pod="a", sample="sampled"}: 0x84
    spanscore_score_count{name="q", pod="b", sample="sampled"}: 0+10x84
    spanscore_score_positive_total{name="q", pod="b", sample="sampled"}: 0+9x72 653+5x11
    spanscore_score_negative_total{name="q", pod="b", sample="sampled"}: 0x84
    spanscore_score_count{name="q", job="spanscore-b", sample="sampled"}: 0+1000x84
    spanscore_score_positive_total{name="q", job="spanscore-b", sample="sampled"}: 0+900x84
    spanscore_score_negative_total{name="q", job="spanscore-b", sample="sampled"}: 0x84
  firing:
    - SpanscoreScoreDropped{name="q"}

- name: scores turn negative
  at: 7h
  series:
    spanscore_score_count{name="q", sample="sampled"}: 0+20x84
    spanscore_score_positive_total{name="q", sample="sampled"}: 0+10x72 720x11
    spanscore_score_negative_total{name="q", sample="sampled"}: 0x72 10+10x11
  firing:
    - SpanscoreScoreDropped{name="q"}

- name: a mean falls from 4 to 3 on a scale of 5
  at: 7h
  series:
    spanscore_score_count{name="q", sample="sampled"}: 0+20x84
    spanscore_score_positive_total{name="q", sample="sampled"}: 0+80x72 5820+60x11
    spanscore_score_negative_total{name="q", sample="sampled"}: 0x84
  firing:
    - SpanscoreScoreDropped{name="q"}

- name: a fall in too few scores
  at: 7h
  series:
    spanscore_score_count{name="q", sample="sampled"}: 0+5x84
    spanscore_score_positive_total{name="q", sample="sampled"}: 0+5x72 360x11
    spanscore_score_negative_total{name="q", sample="sampled"}: 0x84
  firing: []

- name: a fall from 0.5 to 0.4 in 120 scores, which chance explains
  at: 7h
  series:
    spanscore_score_count{name="q", sample="sampled"}: 0+10x84
    spanscore_score_positive_total{name="q", sample="sampled"}: 0+5x72 364+4x11
    spanscore_score_negative_total{name="q", sample="sampled"}: 0x84
  firing: []

- name: the same fall in 1200 scores
  at: 7h
  series:
    spanscore_score_count{name="q", sample="sampled"}: 0+100x84
    spanscore_score_positive_total{name="q", sample="sampled"}: 0+50x72 3640+40x11
    spanscore_score_negative_total{name="q", sample="sampled"}: 0x84
  firing:
    - SpanscoreScoreDropped{name="q"}

- name: a certain but slight fall
  at: 7h
  series:
    spanscore_score_count{name="q", sample="sampled"}: 0+10000x84
    spanscore_score_positive_total{name="q", sample="sampled"}: 0+9000x72 656700+8700x11
    spanscore_score_negative_total{name="q", sample="sampled"}: 0x84
  firing: []

- name: a fall in what only `always` lets in
  at: 7h
  series:
    spanscore_score_count{name="q", sample="always"}: 0+100x84
    spanscore_score_positive_total{name="q", sample="always"}: 0+90x72 6480x11
    spanscore_score_negative_total{name="q", sample="always"}: 0x84
  firing: []

- name: a quiet replica scores badly, and a busy one restarts
  at: 7h
  series:
    spanscore_score_count{name="q", pod="a", sample="sampled"}: 0+1000x77 0+1000x6
    spanscore_score_positive_total{name="q", pod="a", sample="sampled"}: 0+900x77 0+900x6
    spanscore_score_negative_total{name="q", pod="a", sample="sampled"}: 0x84
    spanscore_score_count{name="q", pod="b", sample="sampled"}: 0+10x84
    spanscore_score_positive_total{name="q", pod="b", sample="sampled"}: 0+9x72 648x11
    spanscore_score_negative_total{name="q", pod="b", sample="sampled"}: 0x84
  firing: []
