road: 0
sidewalk: 1
building: 2
wall: 3
fence: 4
pole: 5
traffic light: 6
traffic sign: 7
vegetation: 8
terrain: 9
sky: 10
person: 11
rider: 12
car: 13
truck: 14
bus: 15
train: 16
motorcycle: 17
bicycle: 18
